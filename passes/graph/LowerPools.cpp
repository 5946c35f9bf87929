#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/Windows.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERPOOLS
#include "graph/Passes.h.inc"

static Value lowerPool(ImplicitLocOpBuilder &b, PoolOp op) {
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
        OperationState combine(b.getLoc(), op.getCombiner(), {x[2], x[0]},
                               init.getType());
        return b.OpBuilder::create(combine)->getResult(0);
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
