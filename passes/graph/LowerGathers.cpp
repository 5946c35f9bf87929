#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERGATHERS
#include "graph/Passes.h.inc"

/// StableHLO moves a slice that would leave the source back inside it.
static Value clampStart(ImplicitLocOpBuilder &b, Value start, Value sourceSize,
                        Value sliceSize) {
  Value last = b.createOrFold<arith::SubIOp>(sourceSize, sliceSize);
  Value zero = arith::ConstantIndexOp::create(b, 0);
  start = arith::IndexCastOp::create(b, b.getIndexType(), start);
  return arith::MaxSIOp::create(b, arith::MinSIOp::create(b, start, last),
                                zero);
}

static Value lowerGather(ImplicitLocOpBuilder &b, GatherOp op) {
  Sizes sourceSizes = getSizes(b, op.getSource());
  Sizes batchSizes = getSizes(b, op.getIndices());
  size_t vectorDim = op.getIndexVectorDim();
  bool hasVectorDim = vectorDim < batchSizes.size();
  if (hasVectorDim)
    batchSizes.erase(batchSizes.begin() + vectorDim);
  auto slicedDims = llvm::filter_to_vector(
      llvm::seq<int64_t>(sourceSizes.size()), [&](int64_t dim) {
        return !llvm::is_contained(op.getCollapsedDims(), dim);
      });

  // Each result dimension runs along either the slice or the indices.
  Sizes sizes;
  SmallVector<AffineExpr> batchLoops;
  for (int64_t dim = 0; dim < op.getType().getRank(); ++dim) {
    if (llvm::is_contained(op.getOffsetDims(), dim)) {
      int64_t sliced = slicedDims[dim - batchLoops.size()];
      sizes.push_back(getAsOpFoldResult(op.getSliceSizes()[sliced]));
    } else {
      sizes.push_back(batchSizes[batchLoops.size()]);
      batchLoops.push_back(b.getAffineDimExpr(dim));
    }
    // A cast to the known sizes would keep a layout from passing.
    if (!op.getType().isDynamicDim(dim))
      sizes.back() = b.getIndexAttr(op.getType().getDimSize(dim));
  }
  SmallVector<Input> starts;
  for (int64_t i : llvm::seq<int64_t>(op.getStartDims().size())) {
    Input &start = starts.emplace_back(Input{op.getIndices(), batchLoops});
    if (hasVectorDim)
      start.index.insert(start.index.begin() + vectorDim,
                         b.getAffineConstantExpr(i));
  }

  auto read = [&](ImplicitLocOpBuilder &b, ValueRange start) -> Value {
    SmallVector<Value> index(sourceSizes.size(),
                             arith::ConstantIndexOp::create(b, 0));
    for (auto [i, dim] : llvm::enumerate(op.getStartDims()))
      index[dim] = clampStart(b, start[i], toValue(b, sourceSizes[dim]),
                              op.getSliceSizes()[dim]);
    for (auto [dim, loop] : llvm::zip_equal(slicedDims, op.getOffsetDims()))
      index[dim] = b.createOrFold<arith::AddIOp>(
          linalg::IndexOp::create(b, loop), index[dim]);
    return tensor::ExtractOp::create(b, op.getSource(), index);
  };
  linalg::GenericOp gather =
      createMap(b, sizes, op.getType().getElementType(), starts, read);
  setLabel(gather, "gather");
  return gather.getResult(0);
}

namespace {
struct LowerGathers : impl::LowerGathersBase<LowerGathers> {
  void runOnOperation() override { lowerEach(getOperation(), lowerGather); }
};
} // namespace

} // namespace mlir::lowering
