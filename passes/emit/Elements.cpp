#include "emit/Elements.h"

#include "mlir/IR/Matchers.h"
#include "support/Builders.h"
#include "support/ControlFlow.h"
#include "support/Kernels.h"
#include "support/Sizes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

int64_t countLanes(ArrayRef<Index> index) {
  int64_t lanes = 1;
  for (const Index &position : index)
    lanes = std::max(lanes, position.getLanes());
  return lanes;
}

Elements::Elements(Code &code, func::FuncOp kernel, ValueRange arguments)
    : code(code), b(code.b), kernel(kernel), arguments(arguments) {}

Value Elements::getScalar(Value scalar) {
  if (auto argument = dyn_cast<BlockArgument>(scalar))
    return arguments[argument.getArgNumber()];
  return b.clone(*scalar.getDefiningOp())->getResult(0);
}

Indices Elements::getIndices(ValueRange scalars) {
  return llvm::map_to_vector<4>(scalars, [&](Value scalar) {
    return code.indices.get(getScalar(scalar));
  });
}

Indices Elements::getShape(Value tensor) {
  ValueRange dynamic = *getStatedSizes(tensor);
  Indices shape;
  for (int64_t size : typeOf(tensor).getShape()) {
    if (ShapedType::isStatic(size)) {
      shape.push_back(size);
      continue;
    }
    shape.push_back(code.indices.getSize(getScalar(dynamic.front())));
    dynamic = dynamic.drop_front();
  }
  return shape;
}

Address Elements::getAddress(Value tensor) {
  if (auto factor = tensor.getDefiningOp<DecodeOp>())
    return getAddress(factor.getSource());
  return {arguments[cast<BlockArgument>(getUnderlying(tensor)).getArgNumber()],
          0};
}

Address Elements::getResultAddress(Value returned, ArrayRef<Index> index) {
  unsigned position =
      kernel.getNumArguments() + returned.use_begin()->getOperandNumber();
  return {arguments[position], linearize(index, getShape(returned))};
}

SmallVector<std::pair<Value, Indices>, 0> Elements::placePieces(ConcatOp op) {
  SmallVector<std::pair<Value, Indices>, 0> pieces;
  Indices start(op.getType().getRank());
  for (Value input : op.getInputs()) {
    if (auto inner = input.getDefiningOp<ConcatOp>())
      for (const auto &[piece, within] : placePieces(inner))
        pieces.emplace_back(piece, shift(within, start));
    else
      pieces.emplace_back(input, start);
    start[op.getAxis()] = start[op.getAxis()] + getShape(input)[op.getAxis()];
  }
  return pieces;
}

Value Elements::load(const Address &from, Type element) {
  Value stored = code.load(from);
  if (!element.isInteger(1))
    return stored;
  Value zero = arith::ConstantOp::create(b, b.getZeroAttr(stored.getType()));
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, stored, zero);
}

Value Elements::loadStored(Operation *root, ArrayRef<Index> index) {
  Value result = root->getResult(0);
  return load(getResultAddress(result, index), getElementTypeOrSelf(result));
}

Value Elements::get(Value tensor, ArrayRef<Index> index) {
  if (tensor == given.first)
    return given.second;
  Region *here = b.getInsertionBlock()->getParent();
  for (Computed &earlier : computed[tensor])
    if (ArrayRef(earlier.index) == index &&
        earlier.element.getParentRegion()->isAncestor(here))
      return earlier.element;
  Value element = compute(tensor, index);
  computed[tensor].push_back({Indices(index), element});
  return element;
}

void Elements::remember(Operation *op, ArrayRef<Index> index,
                        ValueRange elements) {
  for (auto [result, element] : llvm::zip_equal(op->getResults(), elements))
    computed[result].push_back({Indices(index), element});
}

Value Elements::compute(Value tensor, ArrayRef<Index> index) {
  Type element = getElementTypeOrSelf(tensor);
  Operation *op = tensor.getDefiningOp();
  if (!op || isa<BindSizesOp>(op))
    return load(getAddress(tensor) + linearize(index, getShape(tensor)),
                element);

  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::ConstantOp op) {
        auto splat = cast<SplatElementsAttr>(op.getValue());
        return arith::ConstantOp::create(
            b, cast<TypedAttr>(splat.getSplatValue<Attribute>()));
      })
      .Case([&](tensor::EmptyOp) {
        return arith::ConstantOp::create(b, b.getZeroAttr(element));
      })
      .Case([&](linalg::FillOp op) { return getScalar(op.getInputs()[0]); })
      .Case([&](tensor::FromElementsOp op) {
        return computeFromElements(op, index);
      })
      .Case([&](ReshapeOp op) {
        Index offset = linearize(index, getShape(op));
        return get(op.getSource(),
                   code.indices.delinearize(offset, getShape(op.getSource())));
      })
      .Case([&](SliceOp op) {
        Indices source = getIndices(op.getOffsets());
        Indices strides = getIndices(op.getStrides());
        for (size_t dim = 0; dim < source.size(); ++dim)
          source[dim] = source[dim] + index[dim] * strides[dim];
        return get(op.getSource(), source);
      })
      .Case([&](MatmulOp op) { return computeProduct(op, index); })
      .Case([&](PadOp op) { return computePad(op, index); })
      .Case([&](linalg::GenericOp op) {
        Values elements = computeGeneric(op, index);
        remember(op, index, elements);
        return elements[cast<OpResult>(tensor).getResultNumber()];
      });
}

Value Elements::computeFromElements(Operation *op, ArrayRef<Index> index) {
  Index offset = linearize(index, getShape(op->getResult(0)));
  Value position = code.indices.emit(offset);
  int64_t lanes = offset.getLanes();
  Value element = getScalar(op->getOperand(0));
  for (int64_t i = 1; i < op->getNumOperands(); ++i) {
    Value isHere =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, position,
                              spread(b, code.indices.emit(i), lanes));
    Value here = spread(b, getScalar(op->getOperand(i)), lanes);
    element =
        arith::SelectOp::create(b, isHere, here, spread(b, element, lanes));
  }
  return element;
}

//===----------------------------------------------------------------------===//
// Scalar bodies
//===----------------------------------------------------------------------===//

Values Elements::computeGeneric(linalg::GenericOp op, ArrayRef<Index> index) {
  if (op.getNumReductionLoops() > 0)
    return computeReduction(op, index);
  return evaluateAt(op, op.getBody()->back().getOperands(), index);
}

Values Elements::evaluateAt(linalg::GenericOp op, ValueRange scalars,
                            ArrayRef<Index> loops, ValueRange accumulators) {
  Point point(op, loops);
  for (auto [argument, value] :
       llvm::zip(op.getRegionOutputArgs(), accumulators))
    point.values[argument] = value;
  return llvm::map_to_vector(
      scalars, [&](Value scalar) { return evaluate(scalar, point); });
}

Value Elements::apply(Region &function, ValueRange operands) {
  return applyAll(function, operands).front();
}

Values Elements::applyAll(Region &function, ValueRange operands) {
  Point point(function.getParentOp(), {});
  for (auto [argument, operand] :
       llvm::zip_equal(function.getArguments(), operands))
    point.values[argument] = operand;
  return llvm::map_to_vector(
      function.front().back().getOperands(),
      [&](Value yielded) { return evaluate(yielded, point); });
}

Index Elements::evaluateIndex(Value scalar, Point &point) {
  Operation *op = scalar.getDefiningOp();
  if (auto index = dyn_cast_if_present<linalg::IndexOp>(op))
    return point.loops[index.getDim()];
  if (!isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return code.indices.get(evaluate(scalar, point));
  Index lhs = evaluateIndex(op->getOperand(0), point);
  Index rhs = evaluateIndex(op->getOperand(1), point);
  return isa<arith::AddIOp>(op)   ? lhs + rhs
         : isa<arith::SubIOp>(op) ? lhs - rhs
                                  : lhs * rhs;
}

/// Repeats the scalar `op` on `operands`, in as many lanes as they have.
static Operation *widen(ImplicitLocOpBuilder &b, Operation *op,
                        Values operands) {
  int64_t lanes = 1;
  for (Value operand : operands)
    lanes = std::max(lanes, countLanes(operand));
  for (Value &operand : operands)
    operand = spread(b, operand, lanes);
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  for (Value result : copy->getResults())
    result.setType(withLanes(result.getType(), lanes));
  return copy;
}

/// No clamping brings an index inside an empty tensor. The gather runs all the
/// same if its result is masked, or its check is a GPU's and so comes late.
static Value getUnlessEmpty(Code &code, Elements &elements, Value tensor,
                            ArrayRef<Index> index) {
  Index count = product(elements.getShape(tensor));
  if (count.getConstant() > 0)
    return elements.get(tensor, index);
  int64_t lanes = countLanes(index);
  Type type = withLanes(getElementTypeOrSelf(tensor), lanes);
  return code.branch(
      code.isWithin(0, count), type,
      [&]() -> Values {
        return {spread(code.b, elements.get(tensor, index), lanes)};
      },
      [&]() -> Values {
        return {arith::ConstantOp::create(code.b, code.b.getZeroAttr(type))};
      })[0];
}

Value Elements::evaluate(Value scalar, Point &point) {
  if (scalar.getParentBlock()->getParentOp() != point.op)
    return getScalar(scalar);
  if (auto extract = scalar.getDefiningOp<tensor::ExtractOp>();
      extract && !point.values.contains(scalar))
    evaluateWindow(extract, point);
  if (Value known = point.values.lookup(scalar))
    return known;

  Value value;
  if (auto argument = dyn_cast<BlockArgument>(scalar)) {
    auto generic = cast<linalg::GenericOp>(point.op);
    OpOperand *operand = generic.getMatchingOpOperand(argument);
    Indices index;
    for (AffineExpr expr : generic.getMatchingIndexingMap(operand).getResults())
      index.push_back(code.indices.evaluate(expr, point.loops));
    value = get(operand->get(), index);
  } else if (auto loop = scalar.getDefiningOp<linalg::IndexOp>()) {
    value = code.indices.emit(point.loops[loop.getDim()]);
  } else if (auto extract = scalar.getDefiningOp<tensor::ExtractOp>()) {
    Indices index;
    for (Value position : extract.getIndices())
      index.push_back(evaluateIndex(position, point));
    std::optional<double> slope = getGentleSlope(extract);
    if (slope)
      value = getNearby(extract.getTensor(), index, *slope);
    else if (hasLabel(point.op, "gather"))
      value = getUnlessEmpty(code, *this, extract.getTensor(), index);
    else
      value = get(extract.getTensor(), index);
  } else {
    Operation *op = scalar.getDefiningOp();
    Values operands;
    for (Value operand : op->getOperands())
      operands.push_back(evaluate(operand, point));
    value = widen(b, op, operands)
                ->getResult(cast<OpResult>(scalar).getResultNumber());
  }
  return point.values[scalar] = value;
}

//===----------------------------------------------------------------------===//
// Epilogues
//===----------------------------------------------------------------------===//

/// Follows the element at `index` to the tensor that the kernel returns. All
/// paths through an epilogue agree (see `canFollow`), so any one will do.
Indices Elements::moveForward(Value &tensor, ArrayRef<Index> index) {
  OpOperand &use = *tensor.use_begin();
  Operation *user = use.getOwner();
  if (isa<func::ReturnOp>(user))
    return Indices(index);
  Indices next(index);
  if (auto generic = dyn_cast<linalg::GenericOp>(user)) {
    AffineMap map = generic.getMatchingIndexingMap(&use);
    for (auto [dim, position] : llvm::enumerate(index))
      next[map.getDimPosition(dim)] = position;
  } else {
    next = code.indices.delinearize(linearize(index, getShape(tensor)),
                                    getShape(user->getResult(0)));
  }
  tensor = user->getResult(0);
  return moveForward(tensor, next);
}

void Elements::store(Operation *root, ArrayRef<Index> index, Value computed) {
  for (Value result : root->getResults()) {
    given = {result, computed ? computed : get(result, index)};
    Indices stored = moveForward(result, index);
    Value element = get(result, stored);
    given = {};

    if (getElementTypeOrSelf(element).isInteger(1))
      element = arith::ExtUIOp::create(
          b, withLanes(b.getI8Type(), countLanes(element)), element);
    code.store(element, getResultAddress(result, stored));
  }
}

} // namespace mlir::lowering
