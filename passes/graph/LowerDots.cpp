#include "graph/Passes.h"

#include "graph/NarrowFactors.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "support/Builders.h"
#include "support/Constants.h"
#include "support/Declines.h"
#include "support/Kernels.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERDOTS
#include "graph/Passes.h.inc"

static SmallVector<int64_t> getFreeDims(Value operand, ArrayRef<int64_t> batch,
                                        ArrayRef<int64_t> contracted) {
  return llvm::filter_to_vector(llvm::seq(typeOf(operand).getRank()),
                                [&](int64_t dim) {
                                  return !llvm::is_contained(batch, dim) &&
                                         !llvm::is_contained(contracted, dim);
                                });
}

static SmallVector<int64_t> join(ArrayRef<int64_t> first,
                                 ArrayRef<int64_t> second,
                                 ArrayRef<int64_t> third) {
  return llvm::to_vector(llvm::concat<const int64_t>(first, second, third));
}

/// Has an i32 product read the bytes that its factors widen, if both do.
static bool narrowToBytes(ImplicitLocOpBuilder &b, Value &lhs, Value &rhs) {
  if (!getElementTypeOrSelf(lhs).isInteger(32))
    return false;
  std::optional<NarrowFactor> left = traceFactor(lhs);
  std::optional<NarrowFactor> right = traceFactor(rhs);
  if (!left || !right)
    return false;
  lhs = left->decode(b);
  rhs = right->decode(b);
  return true;
}

static Value createMatmul(ImplicitLocOpBuilder &b, Value lhs, Value rhs,
                          int64_t batchRank, bool gpu, bool isReadInPlace,
                          Declines &declines) {
  Sizes sizes = getSizes(b, lhs);
  sizes.back() = getSizes(b, rhs).back();
  Type element = getElementTypeOrSelf(lhs);
  std::string misfit = findTypeMisfit("the tiled kernel", element);
  if (misfit.empty() ||
      (!gpu &&
       (element.isF64() || (!isReadInPlace && narrowToBytes(b, lhs, rhs))))) {
    RankedTensorType type = getTensorType(sizes, element);
    return MatmulOp::create(b, type, lhs, rhs, batchRank, /*packed=*/false,
                            getDynamicSizes(b, type, sizes));
  }

  declines.add(b.getLoc(), "matmul", misfit);
  int64_t rank = sizes.size();
  AffineExpr n = b.getAffineDimExpr(rank - 1), k = b.getAffineDimExpr(rank);
  Input left = {lhs, getLoops(b.getContext(), rank - 1)};
  left.index.push_back(k);
  Input right = {rhs, getLoops(b.getContext(), batchRank)};
  right.index.append({k, n});
  Value zero = arith::ConstantOp::create(b, b.getZeroAttr(element));
  linalg::GenericOp sum =
      createReduction(b, sizes, zero, 1, {left, right},
                      [](ImplicitLocOpBuilder &b, ValueRange x) {
                        return createMultiplyAdd(b, x[0], x[1], x[2]);
                      });
  setLabel(sum, "matmul");
  return sum.getResult(0);
}

/// `[b.., k]` times `[b.., k]`, which would fill one lane of a tile.
static Value sumProducts(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  Sizes sizes = getSizes(b, lhs);
  SmallVector<AffineExpr> loops = getLoops(b.getContext(), sizes.size());
  Value products = createBinary<arith::MulFOp>(
      b, lhs, {createReshape(b, rhs, sizes), loops});
  return createReduction(b, ArrayRef(sizes).drop_back(),
                         createFloat(b, getElementTypeOrSelf(lhs), 0), 1,
                         Input{products, loops},
                         [](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
                           return arith::AddFOp::create(b, x[1], x[0]);
                         })
      .getResult(0);
}

static Value lowerDot(ImplicitLocOpBuilder &b, DotOp op, const bool &gpu,
                      const DenseSet<Operation *> &changing,
                      Declines &declines) {
  SmallVector<int64_t> rows =
      getFreeDims(op.getLhs(), op.getLhsBatch(), op.getLhsContracted());
  SmallVector<int64_t> columns =
      getFreeDims(op.getRhs(), op.getRhsBatch(), op.getRhsContracted());
  Value lhs = createTranspose(
      b, op.getLhs(), join(op.getLhsBatch(), rows, op.getLhsContracted()));
  Value rhs = createTranspose(
      b, op.getRhs(), join(op.getRhsBatch(), op.getRhsContracted(), columns));

  size_t batchRank = op.getLhsBatch().size();
  size_t contracted = op.getLhsContracted().size();
  Sizes lhsSizes = getSizes(b, lhs), rhsSizes = getSizes(b, rhs);
  Sizes columnSizes(rhsSizes.end() - columns.size(), rhsSizes.end());
  Sizes resultSizes(lhsSizes.begin(), lhsSizes.end() - contracted);

  Size depth = product(b, ArrayRef(lhsSizes).take_back(contracted));
  lhsSizes = resultSizes;
  lhsSizes.push_back(depth);
  depth = product(b, ArrayRef(rhsSizes).slice(batchRank, contracted));
  rhsSizes.resize(batchRank);
  rhsSizes.append({depth, product(b, columnSizes)});
  lhs = createReshape(b, lhs, lhsSizes);
  rhs = createReshape(b, rhs, rhsSizes);

  resultSizes.append(columnSizes);
  Type element = getElementTypeOrSelf(lhs);
  if ((element.isF32() || element.isF64()) &&
      llvm::all_of(ArrayRef(resultSizes).drop_front(batchRank), isOneInteger))
    return createReshape(b, sumProducts(b, lhs, rhs), resultSizes);
  // Packing would cost more than the product.
  bool isReadInPlace =
      changing.contains(op) &&
      areFewRows(typeOf(lhs).getShape().drop_front(batchRank).drop_back());
  return createReshape(
      b, createMatmul(b, lhs, rhs, batchRank, gpu, isReadInPlace, declines),
      resultSizes);
}

namespace {
struct LowerDots : impl::LowerDotsBase<LowerDots> {
  using Base::Base;

  void runOnOperation() override {
    Declines declines(getOperation());
    DenseSet<Operation *> changing;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.isExternal())
        continue;
      Constants constants(function);
      function.walk([&](DotOp op) {
        if (!constants.contains(op.getRhs()))
          changing.insert(op);
      });
    }
    lowerEach(getOperation(), lowerDot, std::as_const(gpu.getValue()),
              std::as_const(changing), declines);
  }
};
} // namespace

} // namespace mlir::lowering
