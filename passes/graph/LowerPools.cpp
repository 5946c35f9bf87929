#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/Windows.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERPOOLS
#include "graph/Passes.h.inc"

static Value combine(ImplicitLocOpBuilder &b, PoolOp op, Value total,
                     Value element) {
  OperationState state(b.getLoc(), op.getCombiner(), {total, element},
                       total.getType());
  return b.OpBuilder::create(state)->getResult(0);
}

/// The dimension whose prefixes are the windows of `op`, if there is one.
static std::optional<int64_t> findScannedAxis(PoolOp op) {
  std::optional<int64_t> axis;
  for (auto [dim, extent] : llvm::enumerate(op.getWindow())) {
    if (op.getStrides()[dim] != 1 || op.getDilations()[dim] != 1 ||
        op.getLow()[dim] != extent - 1 || op.getHigh()[dim] != 0)
      return std::nullopt;
    if (extent == 1)
      continue;
    // No dynamic size is above the largest i32.
    int64_t size = typeOf(op.getInput()).getDimSize(dim);
    if (axis || extent < (ShapedType::isStatic(size) ? size : INT32_MAX))
      return std::nullopt;
    axis = dim;
  }
  return axis;
}

/// Floats are accumulated in f64, as eager's `cumsum` does. StableHLO leaves
/// open how often the initial value is combined in, so once will do.
static Value lowerToScan(ImplicitLocOpBuilder &b, PoolOp op, int64_t axis) {
  Type element = op.getType().getElementType();
  bool rounds = op.getCombiner() == arith::AddFOp::getOperationName() ||
                op.getCombiner() == arith::MulFOp::getOperationName();
  Type total = rounds ? b.getF64Type() : element;
  Value source = createConversion(b, op.getInput(), total);
  Value init = tensor::ExtractOp::create(b, op.getInit(), ValueRange());
  init = createConversion(b, init, total);
  auto scan =
      ScanOp::create(b, source.getType(), source, init, axis,
                     getDynamicSizes(b, typeOf(source), getSizes(b, source)));
  addBinaryBody(scan, total, [&](ImplicitLocOpBuilder &b, ValueRange x) {
    return combine(b, op, x[0], x[1]);
  });
  return createConversion(b, scan, element);
}

static Value lowerPool(ImplicitLocOpBuilder &b, PoolOp op) {
  if (std::optional<int64_t> axis = findScannedAxis(op))
    return lowerToScan(b, op, *axis);
  Sizes padded = getSizes(b, op.getInput()), sizes;
  int64_t rank = padded.size();
  SmallVector<int64_t> window;
  SmallVector<AffineExpr> index;
  for (auto [dim, extent] : llvm::enumerate(op.getWindow())) {
    int64_t stride = op.getStrides()[dim], dilation = op.getDilations()[dim];
    int64_t padding = op.getLow()[dim] + op.getHigh()[dim];
    sizes.push_back(
        countWindows(b, padded[dim], padding, extent, stride, dilation));
    padded[dim] = add(b, padded[dim], padding);
    index.push_back(b.getAffineDimExpr(dim) * stride);
    if (extent == 1)
      continue;
    index.back() =
        index.back() + b.getAffineDimExpr(rank + window.size()) * dilation;
    window.push_back(extent);
  }

  Value input = createPad(b, op.getInput(), op.getInit(), padded, op.getLow());
  if (window.empty())
    window.push_back(1);
  // Never read: its shape gives the window's loops their bounds.
  Value bounds = tensor::EmptyOp::create(b, window, b.getI1Type());
  Value init = tensor::ExtractOp::create(b, op.getInit(), ValueRange());
  linalg::GenericOp pool = createReduction(
      b, sizes, init, window.size(),
      {{input, index}, {bounds, getLoops(b.getContext(), window.size(), rank)}},
      [&](ImplicitLocOpBuilder &b, ValueRange x) {
        return combine(b, op, x[2], x[0]);
      });
  setLabel(pool, "pool");
  return pool.getResult(0);
}

namespace {
struct LowerPools : impl::LowerPoolsBase<LowerPools> {
  void runOnOperation() override { lowerEach(getOperation(), lowerPool); }
};
} // namespace

} // namespace mlir::lowering
