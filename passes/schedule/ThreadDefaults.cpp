#include "schedule/Defaults.h"

#include "emit/Buffers.h"
#include "support/GpuSchedules.h"
#include "support/Kernels.h"
#include "support/Reductions.h"
#include "support/Target.h"

namespace mlir::lowering {

constexpr int64_t kThreads = 256, kMostThreads = 1024;

int64_t countProcessors(TargetAttr target) {
  constexpr int64_t kOfA100 = 108, kOfH100 = 132;
  return getGpuGeneration(target.getChip()) < 90 ? kOfA100 : kOfH100;
}

/// The largest power of 2 that is at most `wanted`, but from 1 to `most`.
static int64_t roundToPower(int64_t wanted, int64_t most) {
  return int64_t(
      llvm::bit_floor(uint64_t(std::clamp<int64_t>(wanted, 1, most))));
}

namespace {

class ThreadChoice {
public:
  ThreadChoice(Operation *root, TargetAttr target)
      : root(root), shape(getLoopShape(root)),
        results(std::max<int64_t>(estimateElements(shape), 1)),
        wanted(countProcessors(target) * kThreads) {}

  ThreadScheduleAttr select() {
    lanes = selectLanes();
    if (isa<SoftmaxOp, NormalizeOp>(root))
      shareRows();
    else if (auto scan = dyn_cast<ScanOp>(root))
      shareScan(scan);
    else if (auto scatter = dyn_cast<ScatterOp>(root))
      shareScatter(scatter);
    else if (auto generic = dyn_cast<linalg::GenericOp>(root);
             generic && isRoot(root))
      shareReduction(generic);
    // Smaller blocks bring a small kernel to more multiprocessors.
    int64_t groups = isa<SoftmaxOp, NormalizeOp>(root)
                         ? estimateElements(ArrayRef(shape).drop_back())
                         : results / lanes;
    int64_t threads =
        groups * groupSize < wanted && !across ? kThreads / 2 : kThreads;
    return ThreadScheduleAttr::get(root->getContext(),
                                   std::max(threads, groupSize), lanes,
                                   groupSize, across, splits);
  }

private:
  int64_t selectLanes() {
    constexpr int64_t kMostLanes = 8;
    int64_t dims = std::max<int64_t>(countFlatLoops(root), 1);
    while (dims < int64_t(shape.size()) &&
           estimateElements(ArrayRef(shape).take_back(dims)) == 1)
      ++dims;
    // The epilogue may store narrower elements than the root computes.
    Type stored = root->getBlock()->back().getOperand(0).getType();
    return std::min({findLanes(root, dims), kMostLanes,
                     kWidestAccessBytes / getElementBytes(stored)});
  }

  /// A thread takes few enough vectors to keep them in registers.
  void shareRows() {
    int64_t length = std::max<int64_t>(estimateElements(shape.back()), 1);
    int64_t vectors = llvm::divideCeilSigned(length, lanes);
    int64_t perThread = results / lanes < 4 * wanted ? 1 : 4;
    groupSize = roundToPower(int64_t(llvm::PowerOf2Ceil(vectors)) / perThread,
                             kMostThreads);
    groupSize = std::max(groupSize, roundToPower(vectors, kWarpSize));
  }

  void shareScan(ScanOp op) {
    ArrayRef<int64_t> whole = op.getType().getShape();
    if (estimateElements(whole.drop_front(op.getAxis() + 1)) < kWarpSize &&
        estimateElements(whole[op.getAxis()]) >= kWarpSize / 2)
      groupSize = kWarpSize;
    if (groupSize > 1 || results < lanes * wanted)
      lanes = 1;
  }

  void shareScatter(ScatterOp op) {
    int64_t windows =
        estimateElements(op.getStarts().getType().getShape().drop_back());
    if (!needsOneTask(op))
      groupSize =
          roundToPower(std::min(windows, wanted * lanes / results), kThreads);
  }

  void shareReduction(linalg::GenericOp op) {
    constexpr int64_t kFewestTerms = 4, kTermsOfSplit = 32, kMostSplits = 128;
    SmallVector<int64_t> ranges = op.getStaticLoopRanges();
    int64_t terms = estimateElements(ArrayRef(ranges).drop_front(shape.size()));
    bool isAlongRows = results == 1 || reducesAlongRows(op);
    if (isAlongRows || results < lanes * wanted)
      lanes = 1;
    if (!canCombineParts(op) ||
        terms < (isAlongRows ? 2 * kFewestTerms : kWarpSize))
      return;

    int64_t spare = llvm::divideCeilSigned(4 * wanted, results);
    // A warp should read neighbours: the terms of a row, or else results.
    int64_t most =
        isAlongRows
            ? std::clamp(spare, kWarpSize, kMostThreads)
            : std::min(spare, kThreads / roundToPower(results, kWarpSize));
    groupSize = roundToPower(terms / kFewestTerms, most);
    across = !isAlongRows && groupSize > 1;
    splits = roundToPower(
        std::min(spare / groupSize, terms / groupSize / kTermsOfSplit),
        kMostSplits);
    if (groupSize > 1 || splits > 1)
      lanes = 1;
  }

  Operation *root;
  SmallVector<int64_t> shape;
  /// `wanted` is how many threads keep every multiprocessor busy.
  int64_t results, wanted;
  int64_t lanes = 1, groupSize = 1, across = 0, splits = 1;
};

} // namespace

ThreadScheduleAttr selectThreads(Operation *root, TargetAttr target) {
  return ThreadChoice(root, target).select();
}

} // namespace mlir::lowering
