#include "support/Builders.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "support/ControlFlow.h"

namespace mlir::lowering {

SmallVector<AffineExpr> getLoops(MLIRContext *context, int64_t count,
                                 int64_t first) {
  SmallVector<AffineExpr> loops;
  for (int64_t i = 0; i < count; ++i)
    loops.push_back(getAffineDimExpr(first + i, context));
  return loops;
}

Input broadcastInput(Value tensor, int64_t rank) {
  RankedTensorType type = typeOf(tensor);
  SmallVector<AffineExpr> index =
      getLoops(type.getContext(), type.getRank(), rank - type.getRank());
  for (auto [expr, size] : llvm::zip_equal(index, type.getShape()))
    if (size == 1)
      expr = getAffineConstantExpr(0, type.getContext());
  return {tensor, index};
}

Input readBlocks(Value blocks, ArrayRef<int64_t> shape,
                 ArrayRef<AffineExpr> index) {
  Input input = {blocks, {}};
  for (auto [count, size, position] :
       llvm::zip_equal(typeOf(blocks).getShape(), shape, index))
    input.index.push_back(count == 1
                              ? getAffineConstantExpr(0, blocks.getContext())
                          : count == size ? position
                                          : position.floorDiv(size / count));
  return input;
}

static linalg::GenericOp createGeneric(ImplicitLocOpBuilder &b, Value output,
                                       int64_t reductions,
                                       ArrayRef<Input> inputs,
                                       ElementFn compute) {
  int64_t rank = typeOf(output).getRank();
  int64_t loops = rank + reductions;
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const Input &input : inputs) {
    tensors.push_back(input.tensor);
    maps.push_back(AffineMap::get(loops, 0, input.index, b.getContext()));
  }
  maps.push_back(b.getMultiDimIdentityMap(loops).getMajorSubMap(rank));
  if (rank == 0)
    maps.back() = AffineMap::get(loops, 0, b.getContext());
  SmallVector<utils::IteratorType> kinds(rank, utils::IteratorType::parallel);
  kinds.append(reductions, utils::IteratorType::reduction);
  return linalg::GenericOp::create(
      b, output.getType(), tensors, output, maps, kinds,
      [&](OpBuilder &builder, Location loc, ValueRange elements) {
        ImplicitLocOpBuilder inner(loc, builder);
        linalg::YieldOp::create(inner, compute(inner, elements));
      });
}

linalg::GenericOp createMap(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes,
                            Type elementType, ArrayRef<Input> inputs,
                            ElementFn compute) {
  Value empty = tensor::EmptyOp::create(b, sizes, elementType);
  return createGeneric(b, empty, 0, inputs,
                       [&](ImplicitLocOpBuilder &b, ValueRange x) {
                         return compute(b, x.drop_back());
                       });
}

linalg::GenericOp createReduction(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes,
                                  Value init, int64_t reductions,
                                  ArrayRef<Input> inputs, ElementFn compute) {
  Value empty = tensor::EmptyOp::create(b, sizes, init.getType());
  Value filled = linalg::FillOp::create(b, init, empty).getResult(0);
  return createGeneric(b, filled, reductions, inputs, compute);
}

Value createConversion(ImplicitLocOpBuilder &b, Value value, Type element,
                       bool isUnsigned) {
  if (getElementTypeOrSelf(value) == element)
    return value;
  if (!isTensor(value))
    return convertScalarToDtype(b, b.getLoc(), value, element, isUnsigned);
  Input input = {value, getLoops(b.getContext(), typeOf(value).getRank())};
  return createMap(b, getSizes(b, value), element, input,
                   [&](ImplicitLocOpBuilder &b, ValueRange x) {
                     return createConversion(b, x[0], element, isUnsigned);
                   })
      .getResult(0);
}

void addBinaryBody(Operation *op, Type element, ElementFn compute) {
  ImplicitLocOpBuilder b(op->getLoc(), op->getContext());
  Block *body = b.createBlock(&op->getRegion(0), {}, {element, element},
                              {b.getLoc(), b.getLoc()});
  YieldOp::create(b, compute(b, body->getArguments()));
}

Value createMultiplyAdd(ImplicitLocOpBuilder &b, Value lhs, Value rhs,
                        Value sum) {
  if (isa<FloatType>(getElementTypeOrSelf(lhs))) {
    auto contract = arith::FastMathFlags::contract;
    Value term = arith::MulFOp::create(b, lhs, rhs, contract);
    return arith::AddFOp::create(b, term, sum, contract);
  }
  if (lhs.getType().isInteger(1))
    return arith::OrIOp::create(b, arith::AndIOp::create(b, lhs, rhs), sum);
  return arith::AddIOp::create(b, arith::MulIOp::create(b, lhs, rhs), sum);
}

Value createPolynomial(ImplicitLocOpBuilder &b, Value x,
                       ArrayRef<double> coefficients) {
  Value sum = createFloat(b, x.getType(), coefficients.front());
  for (double coefficient : coefficients.drop_front())
    sum =
        createMultiplyAdd(b, sum, x, createFloat(b, x.getType(), coefficient));
  return sum;
}

Value createFloat(ImplicitLocOpBuilder &b, Type type, double value) {
  APFloat rounded =
      b.getFloatAttr(getElementTypeOrSelf(type), value).getValue();
  return createScalarOrSplatConstant(b, b.getLoc(), type, rounded);
}

Value createInteger(ImplicitLocOpBuilder &b, Type type, int64_t value) {
  APInt bits(getElementTypeOrSelf(type).getIntOrFloatBitWidth(), value,
             /*isSigned=*/true, /*implicitTrunc=*/true);
  return createScalarOrSplatConstant(b, b.getLoc(), type, bits);
}

Value createZero(ImplicitLocOpBuilder &b, Type elementType) {
  return arith::ConstantOp::create(
      b, b.getZeroAttr(RankedTensorType::get({}, elementType)));
}

Value createView(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes,
                 const Input &input) {
  return createMap(b, sizes, getElementTypeOrSelf(input.tensor), input,
                   [](ImplicitLocOpBuilder &, ValueRange x) { return x[0]; })
      .getResult(0);
}

Value createTranspose(ImplicitLocOpBuilder &b, Value source,
                      ArrayRef<int64_t> order) {
  if (isIdentityPermutation(order))
    return source;
  if (Operation *producer = source.getDefiningOp())
    if (std::optional<SmallVector<int64_t>> earlier = matchTranspose(producer))
      return createTranspose(b, producer->getOperand(0),
                             applyPermutation(*earlier, order));
  SmallVector<AffineExpr> index = applyPermutation(
      getLoops(b.getContext(), order.size()), invertPermutationVector(order));
  return createView(b, applyPermutation(getSizes(b, source), order),
                    {source, index});
}

Value createReshape(ImplicitLocOpBuilder &b, Value source,
                    ArrayRef<Size> sizes) {
  if (isEqualConstantIntOrValueArray(getSizes(b, source), sizes))
    return source;
  if (auto earlier = source.getDefiningOp<ReshapeOp>())
    return createReshape(b, earlier.getSource(), sizes);
  RankedTensorType type = getTensorType(sizes, getElementTypeOrSelf(source));
  return ReshapeOp::create(b, type, source, getDynamicSizes(b, type, sizes));
}

Value createPad(ImplicitLocOpBuilder &b, Value source, Value value,
                ArrayRef<Size> sizes, ArrayRef<int64_t> offsets,
                ArrayRef<int64_t> strides) {
  SmallVector<int64_t> steps(strides);
  steps.resize(offsets.size(), 1);
  if (isEqualConstantIntOrValueArray(getSizes(b, source), sizes) &&
      llvm::all_of(offsets, [](int64_t offset) { return offset == 0; }) &&
      llvm::all_of(steps, [](int64_t step) { return step == 1; }))
    return source;
  RankedTensorType type = getTensorType(sizes, getElementTypeOrSelf(source));
  auto from = toValues(b, getAsIndexOpFoldResult(b.getContext(), offsets));
  auto by = toValues(b, getAsIndexOpFoldResult(b.getContext(), steps));
  return PadOp::create(b, type, source, value, from, by,
                       getDynamicSizes(b, type, sizes));
}

Value cloneOnto(ImplicitLocOpBuilder &b, Operation *op, ValueRange operands) {
  Operation *copy = b.clone(*op);
  copy->setOperands(0, operands.size(), operands);
  Value result = copy->getResult(0);
  result.setType(typeOf(result).clone(getElementTypeOrSelf(operands.front())));
  return result;
}

Value createNormalize(ImplicitLocOpBuilder &b, Value source,
                      ArrayRef<Size> rows, double epsilon, bool center,
                      int64_t rowRank) {
  Value matrix = createReshape(b, source, rows);
  Value result =
      NormalizeOp::create(b, matrix.getType(), matrix, APFloat(epsilon), center,
                          rowRank, getDynamicSizes(b, typeOf(matrix), rows));
  return createReshape(b, result, getSizes(b, source));
}

Value createCast(ImplicitLocOpBuilder &b, Value tensor, RankedTensorType type) {
  if (tensor.getType() == type)
    return tensor;
  return ReshapeOp::create(b, type, tensor,
                           getDynamicSizes(b, type, getSizes(b, tensor)));
}

void replaceOp(ImplicitLocOpBuilder &b, Operation *op, Value value) {
  Value result = op->getResult(0);
  result.replaceAllUsesWith(createCast(b, value, typeOf(result)));
  op->erase();
}

bool isView(linalg::GenericOp op) {
  return op.isSingleYieldOp() && op.isAllParallelLoops() &&
         op.getIndexingMapsArray().back().isIdentity();
}

bool isWidening(Operation *op) {
  return op->hasAttr(LoweringDialect::WidensAttrHelper::getNameStr());
}

void markWidening(Operation *op) {
  op->setDiscardableAttr(LoweringDialect::WidensAttrHelper::getNameStr(),
                         UnitAttr::get(op->getContext()));
}

std::optional<SmallVector<int64_t>> matchTranspose(Operation *op) {
  auto generic = dyn_cast_or_null<linalg::GenericOp>(op);
  if (!generic || !isView(generic))
    return std::nullopt;
  AffineMap map = generic.getIndexingMapsArray().front();
  if (!map.isPermutation())
    return std::nullopt;
  SmallVector<int64_t> order(map.getNumResults());
  for (unsigned dim = 0; dim < map.getNumResults(); ++dim)
    order[map.getDimPosition(dim)] = dim;
  return order;
}

bool isFiller(Operation *op) {
  if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op))
    return isView(generic) && isFiller(op->getOperand(0).getDefiningOp());
  return isa_and_present<arith::ConstantOp, tensor::EmptyOp, linalg::FillOp>(
      op);
}

void absorbLocation(Operation *op, Operation *other) {
  if (!isFiller(other))
    op->setLoc(
        FusedLoc::get(op->getContext(), {op->getLoc(), other->getLoc()}));
}

void setLabel(Operation *op, StringRef label) {
  op->setDiscardableAttr(LoweringDialect::LabelAttrHelper::getNameStr(),
                         StringAttr::get(op->getContext(), label));
}

bool hasLabel(Operation *op, StringRef label) {
  return op->getAttr(LoweringDialect::LabelAttrHelper::getNameStr()) ==
         StringAttr::get(op->getContext(), label);
}

void eraseDeadOps(Block &block) {
  SmallVector<Operation *> ops = getGraphOps(block);
  for (Operation *op : llvm::reverse(ops))
    if (isOpTriviallyDead(op))
      op->erase();
}

} // namespace mlir::lowering
