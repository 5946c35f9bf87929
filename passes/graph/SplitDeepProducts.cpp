#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/ControlFlow.h"
#include "support/Kernels.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_SPLITDEEPPRODUCTS
#include "graph/Passes.h.inc"

/// A panel of this depth is larger than the second cache, and a part's is not.
constexpr int64_t kDeep = 16384, kPart = 2048;

static bool isDeep(MatmulOp op) {
  return op.getLhs().getType().getShape().back() >= kDeep && !hasFewRows(op) &&
         op.getType().getShape().back() != 1 &&
         op.getType().getElementType().isF32() &&
         llvm::none_of(op->getOperands(), [](Value factor) {
           return factor.getDefiningOp<DecodeOp>();
         });
}

/// Cuts the dimension `depth` into parts, which become the dimension `parts`.
static Value cut(ImplicitLocOpBuilder &b, Value factor, int64_t depth,
                 int64_t parts) {
  Sizes sizes = getSizes(b, factor);
  Size count = divideCeil(b, sizes[depth], kPart);
  sizes[depth] = multiply(b, count, kPart);
  Value padded = createPad(b, factor, createZero(b, b.getF32Type()), sizes,
                           SmallVector<int64_t>(sizes.size()));
  sizes[depth] = b.getIndexAttr(kPart);
  sizes.insert(sizes.begin() + parts, count);
  SmallVector<AffineExpr> index = getLoops(b.getContext(), sizes.size());
  index[depth + 1] = index[parts] * kPart + index[depth + 1];
  index.erase(index.begin() + parts);
  return createView(b, sizes, {padded, index});
}

static void split(MatmulOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto parts = int64_t(op.getBatchRank());
  Sizes sizes = getSizes(b, op);
  auto rank = int64_t(sizes.size());
  Value lhs = cut(b, op.getLhs(), rank - 1, parts);
  Sizes all = getSizes(b, lhs);
  all.back() = sizes.back();
  RankedTensorType type = getTensorType(all, b.getF32Type());
  Input terms = {MatmulOp::create(
                     b, type, lhs, cut(b, op.getRhs(), parts, parts), parts + 1,
                     /*packed=*/false, getDynamicSizes(b, type, all)),
                 getLoops(b.getContext(), rank)};
  terms.index.insert(terms.index.begin() + parts, b.getAffineDimExpr(rank));
  auto add = [](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    return arith::AddFOp::create(b, x[1], x[0]);
  };
  Value zero = createFloat(b, b.getF32Type(), 0);
  replaceOp(b, op, createReduction(b, sizes, zero, 1, terms, add).getResult(0));
}

namespace {
struct SplitDeepProducts : impl::SplitDeepProductsBase<SplitDeepProducts> {
  void runOnOperation() override {
    if (!getOperation().isExternal())
      llvm::for_each(llvm::filter_to_vector(
                         getGraphOps<MatmulOp>(getOperation().front()), isDeep),
                     split);
  }
};
} // namespace

} // namespace mlir::lowering
