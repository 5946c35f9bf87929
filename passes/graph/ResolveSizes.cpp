#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "support/Builders.h"
#include "llvm/ADT/TypeSwitch.h"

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

/// Sizes never overflow, so they survive any integer cast and their arithmetic
/// can be done on indices, where equal sizes become equal values. This would
/// not hold of an index that is read from a tensor's data.
static Value toIndex(ImplicitLocOpBuilder &b, Value size) {
  if (size.getType().isIndex())
    return size;
  Operation *op = size.getDefiningOp();
  if (isa_and_present<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op))
    return toIndex(b, op->getOperand(0));
  if (!isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return b.createOrFold<arith::IndexCastOp>(b.getIndexType(), size);
  Value lhs = toIndex(b, op->getOperand(0)),
        rhs = toIndex(b, op->getOperand(1));
  OperationState same(b.getLoc(), op->getName(), {lhs, rhs}, b.getIndexType());
  return b.OpBuilder::create(same)->getResult(0);
}

namespace {

/// Finds scalars for the elements of tensors that hold only sizes and literals.
class SizeTensors {
public:
  /// Null for any other tensor.
  Value getElement(Value tensor, int64_t position) {
    auto key = std::make_pair(tensor, position);
    if (auto found = elements.find(key); found != elements.end())
      return found->second;
    Operation *op = tensor.getDefiningOp();
    RankedTensorType type = typeOf(tensor);
    if (!op || !type.hasStaticShape() || type.getRank() > 1)
      return {};
    ImplicitLocOpBuilder b(op->getLoc(), op);
    Value element = compute(b, op, position);
    return elements[key] = element;
  }

private:
  Value compute(ImplicitLocOpBuilder &b, Operation *op, int64_t position) {
    DenseElementsAttr literal;
    if (matchPattern(op, m_Constant(&literal)))
      return arith::ConstantOp::create(
          b, cast<TypedAttr>(literal.getValues<Attribute>()[position]));
    return llvm::TypeSwitch<Operation *, Value>(op)
        .Case([&](tensor::FromElementsOp op) {
          return op.getElements()[position];
        })
        .Case(
            [&](ReshapeOp op) { return getElement(op.getSource(), position); })
        .Case([&](ConcatOp op) { return computePiece(op, position); })
        .Case([&](linalg::GenericOp op) { return computeMap(b, op, position); })
        .Case([&](arith::IndexCastOp op) {
          Value element = getElement(op.getIn(), position);
          if (element && getElementTypeOrSelf(op.getType()).isIndex())
            return toIndex(b, element);
          return Value();
        })
        .Default([](Operation *) { return Value(); });
  }

  Value computePiece(ConcatOp op, int64_t position) {
    for (Value piece : op.getPieces()) {
      int64_t length = typeOf(piece).getDimSize(0);
      if (ShapedType::isDynamic(length))
        break;
      if (position < length)
        return getElement(piece, position);
      position -= length;
    }
    return {};
  }

  Value computeMap(ImplicitLocOpBuilder &b, linalg::GenericOp op,
                   int64_t position) {
    auto isScalar = [](Operation &inner) {
      return inner.hasTrait<OpTrait::Elementwise>() ||
             inner.hasTrait<OpTrait::ConstantLike>();
    };
    if (!op.isAllParallelLoops() || op.getNumResults() != 1 ||
        !llvm::all_of(op.getBody()->without_terminator(), isScalar))
      return {};
    IRMapping copies;
    for (OpOperand *input : op.getDpsInputOperands()) {
      if (!op.getMatchingIndexingMap(input).isProjectedPermutation(true))
        return {};
      bool repeats = estimateElements(typeOf(input->get()).getShape()) == 1;
      Value element = getElement(input->get(), repeats ? 0 : position);
      if (!element)
        return {};
      copies.map(op.getMatchingBlockArgument(input), element);
    }
    for (Operation &inner : op.getBody()->without_terminator())
      b.clone(inner, copies);
    return copies.lookupOrDefault(op.getBody()->back().getOperand(0));
  }

  DenseMap<std::pair<Value, int64_t>, Value> elements;
};

} // namespace

/// What `op`'s result should be replaced by, or null.
static Value resolve(Operation *op, SizeTensors &sizeTensors) {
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
    return position ? sizeTensors.getElement(extract.getTensor(), *position)
                    : Value();
  }
  if (auto cast = dyn_cast<tensor::CastOp>(op)) {
    RankedTensorType type = typeOf(cast);
    return ReshapeOp::create(
        b, type, cast.getSource(),
        getDynamicSizes(b, type, getSizes(b, cast.getSource())));
  }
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
    SizeTensors sizeTensors;
    for (Operation &op : function.getOps())
      if (Value resolved = resolve(&op, sizeTensors))
        op.getResult(0).replaceAllUsesWith(resolved);

    // Folding only: canonical forms would bring `tensor.cast` back.
    (void)applyPatternsGreedily(function, FrozenRewritePatternSet());
    KeepLocations listener;
    IRRewriter rewriter(&getContext(), &listener);
    DominanceInfo dominance(function);
    eliminateCommonSubExpressions(rewriter, dominance, function);
  }
};
} // namespace

} // namespace mlir::lowering
