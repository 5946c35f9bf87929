#include "schedule/Defaults.h"

#include "support/Builders.h"
#include "support/Kernels.h"
#include "support/SmallFloats.h"
#include "support/Target.h"

#include <cmath>

namespace mlir::lowering {

namespace {

struct Shape {
  int64_t rows, columns, warpsDown, warpsAcross;
};

/// `count` products of `height` by `depth` and `depth` by `width` matrices.
struct Problem {
  int64_t count, height, depth, width;
};

/// How a block multiplies, and how it reads its right-hand sides.
struct Method {
  bool halfPrecision, tensorCores, packed, transposed;
};

} // namespace

constexpr Shape kShapes[] = {{128, 128, 4, 2}, {128, 64, 4, 2}, {64, 64, 2, 2},
                             {32, 64, 2, 2},   {64, 32, 4, 1},  {32, 32, 2, 2},
                             {128, 16, 4, 1},  {64, 16, 4, 1},  {16, 64, 1, 4},
                             {4, 128, 1, 4},   {64, 8, 4, 1}};

/// True if reading `tensor` inside `body` computes nothing.
static bool isOnlyViewed(Value tensor, Block &body) {
  Operation *op = tensor.getDefiningOp();
  if (!op || op->getBlock() != &body || isLiteral(op))
    return true;
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return (generic ? isView(generic) : isa<ReshapeOp, SliceOp>(op)) &&
         isOnlyViewed(op->getOperand(0), body);
}

static Method selectMethod(Operation *root, Constants &constants,
                           TargetAttr target) {
  Block &body = *root->getBlock();
  Method method = {};
  method.halfPrecision = bool(getHalf(root));
  method.tensorCores = method.halfPrecision || hasFeature(target, "tf32");
  // Each block of rows would repeat whatever is computed as it is read.
  for (PanelOperand panels : getPanelOperands(root))
    method.packed |= isa<ConvOp>(root) ||
                     constants.contains(panels.operand->get()) ||
                     !isOnlyViewed(panels.operand->get(), body);
  Value rhs = root->getOperand(1);
  method.transposed = !method.packed &&
                      findContiguousDim(rhs, body) == typeOf(rhs).getRank() - 2;
  return method;
}

static Problem describe(Operation *root) {
  ArrayRef<int64_t> result = typeOf(root->getResult(0)).getShape();
  ArrayRef<int64_t> rhs = typeOf(root->getOperand(1)).getShape();
  int64_t batchRank = getPanelOperands(root).front().batchRank;
  auto guess = [](ArrayRef<int64_t> sizes) {
    return std::max<int64_t>(estimateElements(sizes), 1);
  };
  return {
      guess(rhs.take_front(batchRank)),
      guess(result.drop_front(isa<ConvOp>(root) ? 0 : batchRank).drop_back()),
      guess(rhs.drop_front(batchRank).drop_back()), guess(rhs.back())};
}

/// A small tile takes more terms at a time, since it waits for each load.
static int64_t selectDepth(const Problem &problem, const Shape &shape,
                           const Method &method) {
  constexpr int64_t kSmallSides = 96, kShallowest = 16;
  int64_t depth = kShallowest * (method.halfPrecision ? 2 : 1) *
                  (shape.rows + shape.columns <= kSmallSides ? 2 : 1);
  return std::min<int64_t>(depth, llvm::alignTo(problem.depth, kShallowest));
}

/// From the chips' published rates and latencies.
static double estimateCycles(const Problem &problem, BlockScheduleAttr schedule,
                             const Method &method, double processors) {
  constexpr double kFmasPerCycle = 128, kHalfFmasPerCycle = 1024;
  constexpr double kSharedBytesPerCycle = 128, kGlobalBytesPerCycle = 32;
  constexpr double kLoadLatency = 600, kLaunchLatency = 4000;
  constexpr double kResidentThreads = 512;
  auto chunks = [](int64_t size, int64_t chunk) {
    return double(llvm::divideCeilSigned(size, chunk));
  };
  auto rows = double(schedule.getRows()),
       columns = double(schedule.getColumns());
  double bytes = method.halfPrecision ? 2 : 4;
  double rate =
      method.tensorCores ? kHalfFmasPerCycle * 2 / bytes : kFmasPerCycle;
  double read = rows * double(schedule.getWarpsAcross()) +
                columns * double(schedule.getWarpsDown());
  double step = double(schedule.getDepth()) *
                (rows * columns / rate + read * bytes / kSharedBytesPerCycle +
                 (rows + columns) * bytes / kGlobalBytesPerCycle);

  auto splits = double(schedule.getSplits());
  double tiles = double(problem.count) *
                 chunks(problem.height, schedule.getRows()) *
                 chunks(problem.width, schedule.getColumns());
  double blocksEach = std::ceil(tiles * splits / processors);
  double waves =
      std::ceil(blocksEach * schedule.getThreads() / kResidentThreads);
  double cycles =
      chunks(problem.depth, schedule.getDepth() * schedule.getSplits()) *
      std::max(blocksEach * step, waves * kLoadLatency);
  if (splits > 1)
    cycles += kLaunchLatency + 2 * tiles * splits * rows * columns *
                                   sizeof(float) /
                                   (processors * kGlobalBytesPerCycle);
  return cycles;
}

static BlockScheduleAttr createSchedule(MLIRContext *context,
                                        const Shape &shape, int64_t depth,
                                        int64_t splits, const Method &method) {
  return BlockScheduleAttr::get(context, shape.rows, shape.columns, depth,
                                shape.warpsDown, shape.warpsAcross, splits,
                                method.tensorCores, method.packed,
                                method.transposed);
}

static BlockScheduleAttr
selectForAttention(AttentionOp op, const Method &method, int64_t processors) {
  constexpr int64_t kWarps = 4, kMostRows = 64, kFewestRows = 16;
  constexpr int64_t kDeepest = 128;
  Problem problem = describe(op);
  int64_t depth = std::min<int64_t>(llvm::alignTo(problem.depth, 16), kDeepest);
  int64_t rows = kMostRows;
  while (!method.tensorCores && rows > kFewestRows &&
         problem.count * llvm::divideCeilSigned(problem.height, rows) <
             processors)
    rows /= 2;
  int64_t keys = depth > kDeepest / 2 ? 32 : 64;
  return createSchedule(op.getContext(), {rows, keys, kWarps, 1}, depth, 1,
                        method);
}

BlockScheduleAttr selectBlocks(Operation *root, Constants &constants,
                               TargetAttr target) {
  constexpr int64_t kMostSplits = 32, kMmaSide = 16, kMostShallowSums = 32;
  Method method = selectMethod(root, constants, target);
  int64_t processors = countProcessors(target);
  if (auto attention = dyn_cast<AttentionOp>(root))
    return selectForAttention(attention, method, processors);

  Problem problem = describe(root);
  // A result of unknown size might need any amount of scratch.
  int64_t mostSplits =
      typeOf(root->getResult(0)).hasStaticShape() ? kMostSplits : 1;
  BlockScheduleAttr best;
  double least = INFINITY;
  for (const Shape &shape : kShapes) {
    if (method.tensorCores && (shape.rows < kMmaSide * shape.warpsDown ||
                               shape.columns < kMmaSide * shape.warpsAcross))
      continue;
    int64_t depth = selectDepth(problem, shape, method);
    // Only other blocks can hide a shallow product's loads, so many must fit.
    int64_t threads = shape.warpsDown * shape.warpsAcross * kWarpSize;
    if (problem.depth <= 2 * depth &&
        shape.rows * shape.columns > kMostShallowSums * threads)
      continue;
    int64_t tiles = problem.count *
                    llvm::divideCeilSigned(problem.height, shape.rows) *
                    llvm::divideCeilSigned(problem.width, shape.columns);
    // With enough tiles, splits would gain little for much scratch.
    int64_t most = tiles < 2 * processors ? mostSplits : 1;
    for (int64_t splits = 1; splits <= most; splits *= 2) {
      BlockScheduleAttr schedule =
          createSchedule(root->getContext(), shape, depth, splits, method);
      double cycles =
          estimateCycles(problem, schedule, method, double(processors));
      if (cycles < least)
        std::tie(best, least) = std::pair(schedule, cycles);
    }
  }
  return best;
}

} // namespace mlir::lowering
