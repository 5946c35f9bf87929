#include "support/GpuSchedules.h"

#include "support/Kernels.h"
#include "support/Reductions.h"
#include "support/Sizes.h"
#include "support/SmallFloats.h"
#include "support/Target.h"

#include <numeric>

namespace mlir::lowering {

int64_t findLanes(ArrayRef<int64_t> sizes, int64_t most) {
  int64_t lanes = 1;
  for (int64_t size : sizes)
    if (ShapedType::isStatic(size))
      lanes = std::gcd(lanes * std::gcd(size, most), most);
  return lanes;
}

int64_t findLanes(Operation *root, int64_t dims) {
  auto findIn = [&](ArrayRef<int64_t> shape) {
    return findLanes(shape.take_back(dims), kWidestAccessBytes);
  };
  if (isa<ArgsortOp>(root))
    return 1;
  if (isa<SoftmaxOp, NormalizeOp>(root))
    return findIn(getLoopShape(root).back());
  int64_t lanes = findIn(getLoopShape(root));
  if (auto concat = dyn_cast<ConcatOp>(root))
    for (Value input : getPieces(concat))
      lanes = std::min(lanes, findIn(typeOf(input).getShape()));
  return lanes;
}

int64_t getSharedRowBytes(int64_t elements, int64_t elementBytes) {
  return elements * elementBytes + kWidestAccessBytes;
}

std::string findThreadMisfit(Operation *root, ThreadScheduleAttr schedule) {
  int64_t lanes = findLanes(root, int64_t(getLoopShape(root).size()));
  if (schedule.getLanes() > lanes)
    return "lanes must divide its sizes, which allow " + std::to_string(lanes);
  auto reduction = dyn_cast<linalg::GenericOp>(root);
  bool hasParts = reduction && isRoot(root) && canCombineParts(reduction);
  if (!hasParts && (schedule.getSplits() > 1 || schedule.getAcross()))
    return "splits and across need a reduction whose parts can be combined";
  if (isa<SoftmaxOp, NormalizeOp>(root) ||
      (schedule.getTeam() == 1 && schedule.getSplits() == 1))
    return "";
  if (isa<ScatterOp>(root))
    return needsOneTask(root) ? "windows that may overlap need team = 1" : "";
  if (!hasParts && !isa<ScanOp>(root))
    return "a thread group (team) needs rows, a scan, a scatter, or a "
           "reduction whose parts "
           "can be combined";
  if (isa<ScanOp>(root) && schedule.getTeam() != kWarpSize)
    return "the thread group (team) of a scan is one thread or one warp";
  return schedule.getLanes() > 1 ? "its thread groups have one lane" : "";
}

static int64_t countSharedBytes(Operation *root, BlockScheduleAttr schedule) {
  auto matrix = [&](int64_t rows, int64_t columns) {
    return rows * getSharedRowBytes(columns, getHalf(root) ? 2 : 4);
  };
  int64_t rows = schedule.getRows(), columns = schedule.getColumns();
  int64_t depth = schedule.getDepth();
  int64_t factors =
      matrix(rows, depth) + (schedule.getTransposed() ? matrix(columns, depth)
                                                      : matrix(depth, columns));
  // A product has two copies, and attention has weights and values.
  return factors + (isa<AttentionOp>(root)
                        ? matrix(rows, columns) + matrix(columns, depth)
                        : factors);
}

std::string findBlockMisfit(Operation *root, BlockScheduleAttr schedule,
                            TargetAttr target) {
  if (getHalf(root) && !schedule.getTensorCores())
    return "16-bit floats are multiplied on tensor cores";
  if (!getHalf(root) && schedule.getTensorCores() &&
      !hasFeature(target, "tf32"))
    return "tensor cores round float32 to TF32, which needs allow_tf32";
  if (isa<ConvOp>(root) && schedule.getTransposed())
    return "a filter cannot be read transposed";
  if (isa<AttentionOp>(root) &&
      (schedule.getWarpsAcross() > 1 || schedule.getSplits() > 1))
    return "attention has one warp across, and no splits";
  if (int64_t bytes = countSharedBytes(root, schedule);
      bytes > target.getCacheBytes())
    return "it needs " + std::to_string(bytes) +
           " bytes of shared memory, and a block has " +
           std::to_string(target.getCacheBytes());
  return "";
}

} // namespace mlir::lowering
