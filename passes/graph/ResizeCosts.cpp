#include "graph/ResizeCosts.h"

#include "graph/ResizeTaps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::lowering {

/// Fewer channels or rows leave most of a vector's lanes empty.
constexpr int64_t kFewestLanes = 8;

std::optional<double> estimateRatio(ResizeOp op, size_t i) {
  int64_t from = op.getSource().getType().getDimSize(op.getAxes()[i]);
  int64_t to = op.getType().getDimSize(op.getAxes()[i]);
  if (from > 0 && to > 0)
    return double(from) / double(to);
  if (op.getScales()[i] > 0)
    return 1 / op.getScales()[i];
  return std::nullopt;
}

double guessRatio(ResizeOp op, size_t count) {
  double ratio = 1;
  // Images of any size are mostly made smaller, to the one that a model takes.
  for (size_t i = 0; i < count; ++i)
    ratio *= estimateRatio(op, i).value_or(
        op.getType().isDynamicDim(op.getAxes()[i]) ? 1 : 2);
  return ratio;
}

bool needsResampling(ResizeOp op) {
  return op.getAntialias() || isInFixedPoint(op);
}

SmallVector<int64_t> getChannelsLastOrder(int64_t rank) {
  auto order = llvm::to_vector(llvm::seq(rank));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool hasInterleavedSource(ResizeOp op) {
  RankedTensorType type = op.getSource().getType();
  auto undone = matchTranspose(op.getSource().getDefiningOp());
  if (!undone || type.getRank() < 3 || type.getDimSize(1) == 1 ||
      !llvm::equal(op.getAxes(), llvm::seq<int64_t>(2, type.getRank())))
    return false;
  auto withoutOnes = [&](SmallVector<int64_t> order) {
    llvm::erase_if(order,
                   [&](int64_t dim) { return type.getDimSize(dim) == 1; });
    return order;
  };
  return withoutOnes(invertPermutationVector(*undone)) ==
         withoutOnes(getChannelsLastOrder(type.getRank()));
}

static bool hasManyRows(ResizeOp op) {
  SmallVector<int64_t> rows(op.getSource().getType().getShape().drop_back());
  if (hasInterleavedSource(op))
    rows[1] = 1;
  return estimateElements(rows) >= kFewestLanes;
}

bool makesPlanes(ResizeOp op) {
  // A dynamic number of channels may be small.
  return hasInterleavedSource(op) &&
         (needsResampling(op) || op.getType().getDimSize(1) < kFewestLanes);
}

static bool canPermute(ResizeOp op) {
  return op.getType().getElementType().isF32() && !hasInterleavedSource(op);
}

bool paysToResample(ResizeOp op) {
  // A resample transposes all of a row, whatever part of it the taps read.
  constexpr double kElementsPerTap = 3, kUnknown = 8;
  if (op.getAxes().empty() ||
      op.getAxes().back() != op.getType().getRank() - 1 || !hasManyRows(op))
    return false;
  // One permute for each vector beats two transposes.
  if (canPermute(op) && countTaps(op.getMode()) == 1)
    return false;
  return estimateRatio(op, op.getAxes().size() - 1).value_or(kUnknown) <=
         kElementsPerTap * double(countTaps(op.getMode()));
}

bool paysToLoadWindows(ResizeOp op, size_t i) {
  constexpr double kSteepestPermute = 4;
  return countTaps(op.getMode()) > 1 &&
         (!canPermute(op) || estimateRatio(op, i) > kSteepestPermute);
}

bool paysToSkipRows(ResizeOp op) {
  return isInFixedPoint(op) && !op.getAntialias() && op.getAxes().size() > 1 &&
         op.getAxes().back() == op.getType().getRank() - 1 &&
         estimateRatio(op, 0).value_or(1) > double(countTaps(op.getMode()));
}

/// Costs are for one result, in plain loads.
bool paysToSeparate(ResizeOp op, size_t count) {
  constexpr double kPermutedLoad = 3, kStoreAndReload = 16;
  if (count < 2)
    return false;
  auto taps = double(countTaps(op.getMode()));
  bool isAlongRows = op.getAxes()[count - 1] == op.getType().getRank() - 1;
  double lastAxis = taps * (isAlongRows ? kPermutedLoad : 1);
  double otherTaps = 1, stored = 1;
  for (size_t i = 0; i + 1 < count; ++i) {
    otherTaps *= taps;
    stored *= estimateRatio(op, i).value_or(1);
  }
  return stored * (lastAxis + kStoreAndReload) + otherTaps <
         otherTaps * lastAxis;
}

} // namespace mlir::lowering
