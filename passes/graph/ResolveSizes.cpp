#include "graph/Passes.h"

#include "graph/Carries.h"
#include "graph/Scalars.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_RESOLVESIZES
#include "graph/Passes.h.inc"

/// The value of `size`, or null if it needs a symbol that no argument gives.
static Value evaluate(ImplicitLocOpBuilder &b, AffineExpr size,
                      const DenseMap<AffineExpr, Value> &known) {
  if (Value value = known.lookup(size))
    return value;
  if (auto constant = dyn_cast<AffineConstantExpr>(size))
    return arith::ConstantIndexOp::create(b, constant.getValue());
  auto binary = dyn_cast<AffineBinaryOpExpr>(size);
  Value lhs = binary ? evaluate(b, binary.getLHS(), known) : Value();
  Value rhs = binary ? evaluate(b, binary.getRHS(), known) : Value();
  if (lhs && rhs && size.getKind() == AffineExprKind::Add)
    return arith::AddIOp::create(b, lhs, rhs);
  if (lhs && rhs && size.getKind() == AffineExprKind::Mul)
    return arith::MulIOp::create(b, lhs, rhs);
  return {};
}

static void bindArguments(func::FuncOp function) {
  StringRef marker = LoweringDialect::ShapeAttrHelper::getNameStr();
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  DenseMap<AffineExpr, Value> known;
  for (BlockArgument argument : function.getArguments()) {
    if (!isTensor(argument) || typeOf(argument).hasStaticShape())
      continue;
    auto shape = function.getArgAttrOfType<AffineMapAttr>(
        argument.getArgNumber(), marker);
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(argument.getUses()));
    SmallVector<Value> sizes;
    for (auto [dim, extent] : llvm::enumerate(typeOf(argument).getShape())) {
      if (ShapedType::isStatic(extent))
        continue;
      AffineExpr symbolic = shape ? shape.getValue().getResult(dim) : nullptr;
      Value size = symbolic ? evaluate(b, symbolic, known) : Value();
      sizes.push_back(size ? size : tensor::DimOp::create(b, argument, dim));
      if (symbolic)
        known[symbolic] = sizes.back();
    }
    Value bound = BindSizesOp::create(b, argument.getType(), argument, sizes);
    for (OpOperand *use : uses)
      use->set(bound);
  }
}

/// What `op`'s result should be replaced by, or null.
static Value resolve(Operation *op, Scalars &scalars) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    if (!dim.getConstantIndex() || !getStatedSizes(dim.getSource()))
      return {};
    return toValue(b, getSizes(b, dim.getSource())[*dim.getConstantIndex()]);
  }
  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    std::optional<int64_t> position =
        extract.getIndices().empty()
            ? 0
            : getConstantIntValue(extract.getIndices().front());
    return position ? scalars.getElement(extract.getTensor(), *position)
                    : Value();
  }
  if (auto cast = dyn_cast<tensor::CastOp>(op))
    return createCast(b, cast.getSource(), typeOf(cast));
  auto cast = dyn_cast<arith::IndexCastOp>(op);
  return cast && cast.getType().isIndex() ? toIndex(b, cast.getIn()) : Value();
}

namespace {
/// Keeps the source lines of all the equal ops that one op stands for.
struct KeepLocations : RewriterBase::Listener {
  using Listener::notifyOperationReplaced;

  void notifyOperationReplaced(Operation *op, Operation *kept) override {
    if (isa<linalg::GenericOp, SizedOp>(op))
      absorbLocation(kept, op);
  }
};

struct ResolveSizes : impl::ResolveSizesBase<ResolveSizes> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    bindArguments(function);
    SmallVector<Operation *> ops;
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      ops.push_back(op);
      return isa<linalg::LinalgOp>(op) ? WalkResult::skip()
                                       : WalkResult::advance();
    });
    Scalars scalars;
    for (Operation *op : ops)
      if (Value resolved = resolve(op, scalars))
        op->getResult(0).replaceAllUsesWith(resolved);

    KeepLocations listener;
    IRRewriter rewriter(&getContext(), &listener);
    do {
      // Folding only: canonical forms would bring `tensor.cast` back.
      (void)applyPatternsGreedily(function, FrozenRewritePatternSet());
      DominanceInfo dominance(function);
      eliminateCommonSubExpressions(rewriter, dominance, function);
    } while (pruneCarries(function));
  }
};
} // namespace

} // namespace mlir::lowering
