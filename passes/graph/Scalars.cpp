#include "graph/Scalars.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "support/Sizes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

Value toIndex(ImplicitLocOpBuilder &b, Value integer) {
  if (integer.getType().isIndex())
    return integer;
  // An index is narrowed only where it is a size, which fits.
  Operation *op = integer.getDefiningOp();
  if (isa_and_present<arith::IndexCastOp, arith::ExtSIOp>(op))
    return toIndex(b, op->getOperand(0));
  // Narrower arithmetic wraps where an index would not.
  if (!isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op) ||
      !integer.getType().isInteger(64))
    return b.createOrFold<arith::IndexCastOp>(b.getIndexType(), integer);
  Value lhs = toIndex(b, op->getOperand(0)),
        rhs = toIndex(b, op->getOperand(1));
  OperationState same(b.getLoc(), op->getName(), {lhs, rhs}, b.getIndexType());
  return b.OpBuilder::create(same)->getResult(0);
}

/// Reads an element of `tensor` as soon as that is there.
static Value read(Value tensor, int64_t position) {
  ImplicitLocOpBuilder b(tensor.getLoc(), tensor.getContext());
  b.setInsertionPointAfterValue(tensor);
  SmallVector<Value> index(typeOf(tensor).getRank(),
                           arith::ConstantIndexOp::create(b, position));
  return tensor::ExtractOp::create(b, tensor, index);
}

Value Scalars::getElement(Value tensor, int64_t position) {
  auto key = std::make_pair(tensor, position);
  if (auto found = elements.find(key); found != elements.end())
    return found->second;
  RankedTensorType type = typeOf(tensor);
  if (!type.hasStaticShape() || type.getRank() > 1)
    return {};
  Operation *op = tensor.getDefiningOp();
  Value element = op ? compute(op, position) : Value();
  if (!element && type.getNumElements() == 1 &&
      type.getElementType().isInteger())
    element = read(tensor, 0);
  return elements[key] = element;
}

Value Scalars::compute(Operation *op, int64_t position) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  DenseElementsAttr literal;
  if (matchPattern(op, m_Constant(&literal)))
    return arith::ConstantOp::create(
        b, cast<TypedAttr>(literal.getValues<Attribute>()[position]));
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case(
          [&](tensor::FromElementsOp op) { return op.getElements()[position]; })
      .Case([&](ReshapeOp op) { return getElement(op.getSource(), position); })
      .Case([&](ConcatOp op) { return computeConcat(op, position); })
      .Case([&](linalg::GenericOp op) { return computeMap(b, op, position); })
      .Case([&](arith::IndexCastOp op) {
        if (!getElementTypeOrSelf(op.getType()).isIndex())
          return Value();
        Value element = getElement(op.getIn(), position);
        return toIndex(b, element ? element : read(op.getIn(), position));
      })
      .Default([](Operation *) { return Value(); });
}

Value Scalars::computeConcat(ConcatOp op, int64_t position) {
  for (Value input : op.getInputs()) {
    int64_t length = typeOf(input).getDimSize(0);
    if (ShapedType::isDynamic(length))
      break;
    if (position < length)
      return getElement(input, position);
    position -= length;
  }
  return {};
}

Value Scalars::computeMap(ImplicitLocOpBuilder &b, linalg::GenericOp op,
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

} // namespace mlir::lowering
