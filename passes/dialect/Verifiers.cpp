// What passes assume of each op's shapes and attributes. A dynamic size is
// taken to be right.

#include "dialect/Dialect.h"

namespace mlir::lowering {

using Shape = ArrayRef<int64_t>;

static Shape shapeOf(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

static bool agree(Shape a, Shape b) {
  return succeeded(verifyCompatibleShape(a, b));
}

static bool areDims(Shape dims, size_t rank) {
  return llvm::all_of(dims, [&](int64_t dim) {
    return size_t(dim) < rank && llvm::count(dims, dim) == 1;
  });
}

static bool areSteps(Shape steps, size_t count) {
  return steps.size() == count &&
         llvm::all_of(steps, [](int64_t step) { return step > 0; });
}

static LogicalResult require(Operation *op, bool holds, StringRef what) {
  return holds ? success() : op->emitOpError("needs ") << what;
}

/// Whether `rhs` can be `[batch.., depth.., width]`, or panels of that.
static bool isRightHandSide(Shape rhs, bool packed, Shape batch, Shape depth,
                            int64_t width) {
  if (rhs.size() != batch.size() + packed + depth.size() + 1)
    return false;
  bool coversWidth = agree(rhs.back(), width);
  if (packed)
    coversWidth =
        rhs.back() > 0 &&
        (ShapedType::isDynamic(width) ||
         agree(rhs[batch.size()], llvm::divideCeilSigned(width, rhs.back())));
  return coversWidth && agree(rhs.take_front(batch.size()), batch) &&
         agree(rhs.drop_back().take_back(depth.size()), depth);
}

/// Whether the region of `op` turns scalars of `arguments` into a `result`.
static bool hasScalarBody(Operation *op, TypeRange arguments, Type result) {
  Block &body = op->getRegion(0).front();
  return llvm::equal(body.getArgumentTypes(), arguments) && !body.empty() &&
         isa<YieldOp>(body.back()) &&
         llvm::equal(body.back().getOperandTypes(), ArrayRef(result));
}

static LogicalResult verifySorting(Operation *op, ValueRange keys,
                                   uint64_t axis) {
  SmallVector<Type> pairs;
  for (Value key : keys)
    pairs.append(2, getElementTypeOrSelf(key));
  auto fits = [&](Value tensor) {
    return axis < shapeOf(tensor).size() &&
           agree(shapeOf(tensor), shapeOf(op->getResult(0)));
  };
  return require(
      op,
      op->getNumResults() > 0 && llvm::all_of(keys, fits) &&
          hasScalarBody(op, pairs, IntegerType::get(op->getContext(), 1)),
      "operands of one shape that has the axis, and a body that compares them");
}

LogicalResult verifySizes(Operation *op) {
  size_t given = cast<SizedOp>(op).getSizes().size();
  for (Type type : op->getResultTypes()) {
    size_t needed = cast<ShapedType>(type).getNumDynamicDims();
    if (given != needed)
      return op->emitOpError()
             << "needs one size for each dynamic dimension of " << type
             << ", but has " << given;
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Hand-over ops
//===----------------------------------------------------------------------===//

LogicalResult DotOp::verify() {
  auto join = [](Shape a, Shape b) {
    return llvm::to_vector(llvm::concat<const int64_t>(a, b));
  };
  return require(*this,
                 getLhsBatch().size() == getRhsBatch().size() &&
                     getLhsContracted().size() == getRhsContracted().size() &&
                     areDims(join(getLhsBatch(), getLhsContracted()),
                             shapeOf(getLhs()).size()) &&
                     areDims(join(getRhsBatch(), getRhsContracted()),
                             shapeOf(getRhs()).size()),
                 "distinct batch and contracted dimensions, in pairs");
}

LogicalResult ConvolutionOp::verify() {
  size_t rank = shapeOf(*this).size(), spatial = rank - 2;
  auto isOrder = [&](Shape order, Value tensor) {
    return shapeOf(tensor).size() == rank && order.size() == rank &&
           areDims(order, rank);
  };
  return require(*this,
                 isOrder(getInputOrder(), getInput()) &&
                     isOrder(getFilterOrder(), getFilter()) &&
                     isOrder(getResultOrder(), *this) &&
                     areSteps(getStrides(), spatial) &&
                     areSteps(getDilations(), spatial) &&
                     areSteps(getInputDilations(), spatial) &&
                     getLow().size() == spatial &&
                     getHigh().size() == spatial && int64_t(getGroups()) > 0,
                 "whole orders, a group, and a positive step and a padding "
                 "for each spatial dimension");
}

LogicalResult PoolOp::verify() {
  size_t rank = shapeOf(getInput()).size();
  return require(*this,
                 areSteps(getWindow(), rank) && areSteps(getStrides(), rank) &&
                     areSteps(getDilations(), rank) &&
                     getLow().size() == rank && getHigh().size() == rank,
                 "a window, positive steps and a padding for each dimension");
}

LogicalResult GatherOp::verify() {
  size_t rank = shapeOf(getSource()).size();
  size_t batch = shapeOf(getIndices()).size();
  batch -= getIndexVectorDim() < batch;
  return require(
      *this,
      getSliceSizes().size() == rank && areDims(getStartDims(), rank) &&
          areDims(getCollapsedDims(), rank) &&
          areDims(getOffsetDims(), shapeOf(*this).size()) &&
          getOffsetDims().size() + getCollapsedDims().size() == rank &&
          getOffsetDims().size() + batch == shapeOf(*this).size(),
      "dimension numbers that account for every dimension once");
}

LogicalResult UnpackNibblesOp::verify() {
  return require(
      *this,
      getType().hasStaticShape() && getType().getElementType().isInteger(8) &&
          shapeOf(getSource()).front() == (getType().getNumElements() + 1) / 2,
      "a static result of i8, with two elements for each byte");
}

LogicalResult SortOp::verify() {
  if (getInputs().getTypes() != getResultTypes())
    return require(*this, false, "results of its operands' types");
  return verifySorting(*this, getInputs(), getAxis());
}

//===----------------------------------------------------------------------===//
// Graph ops
//===----------------------------------------------------------------------===//

LogicalResult ReshapeOp::verify() {
  RankedTensorType from = getSource().getType(), to = getType();
  return require(*this,
                 !from.hasStaticShape() || !to.hasStaticShape() ||
                     from.getNumElements() == to.getNumElements(),
                 "as many elements in its result as in its source");
}

template <typename Op> static LogicalResult verifyOffsetsAndStrides(Op op) {
  size_t rank = shapeOf(op).size();
  return require(
      op, op.getOffsets().size() == rank && op.getStrides().size() == rank,
      "an offset and a stride for each dimension");
}

LogicalResult SliceOp::verify() { return verifyOffsetsAndStrides(*this); }

LogicalResult PadOp::verify() { return verifyOffsetsAndStrides(*this); }

LogicalResult ConcatOp::verify() {
  SmallVector<int64_t> across(shapeOf(*this));
  if (getAxis() >= across.size())
    return require(*this, false, "one of its dimensions as the axis");
  across[getAxis()] = ShapedType::kDynamic;
  return require(
      *this,
      llvm::all_of(getInputs(),
                   [&](Value input) { return agree(shapeOf(input), across); }),
      "inputs that differ only along the axis");
}

LogicalResult ResizeOp::verify() {
  Type element = getType().getElementType();
  bool blends = getMode() >= Interpolation::Linear;
  if (element != getSource().getType().getElementType() ||
      (blends && !element.isF32() && !element.isF64() && !element.isInteger(8)))
    return require(*this, false, "one element type: f32, f64 or i8 to blend");
  if (getAntialias() ? !blends : getMode() == Interpolation::Lanczos)
    return require(*this, false, "antialias for lanczos, and not for nearest");
  return require(*this,
                 areDims(getAxes(), shapeOf(*this).size()) &&
                     getScales().size() == getAxes().size(),
                 "distinct axes, each with a scale");
}

LogicalResult ResampleOp::verify() {
  SmallVector<int64_t> shape(shapeOf(getSource()));
  if (getAxis() >= shape.size() ||
      (getInterleaved() && (getAxis() < 2 || getAxis() + 1 != shape.size())))
    return require(*this, false, "an axis, which is the last if interleaved");
  if (getInterleaved())
    std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  int64_t taps = shapeOf(getIndices())[0];
  int64_t positions = shape[getAxis()] = shapeOf(getIndices())[1];
  if (!agree(shape, shapeOf(*this)))
    return require(*this, false, "a result with a position for each index");
  if (!getWeights())
    return require(*this, taps == 1 && !getCounts() && !getBits(),
                   "weights for more than one tap");
  Type element = getType().getElementType();
  Type weight = getWeights().getType().getElementType();
  Shape table = shapeOf(getWeights());
  bool fits = getCounts() ? taps == 1 && agree(shapeOf(getCounts()), positions)
                          : taps > 0 && taps == table[0] * (getBits() ? 2 : 1);
  return require(*this,
                 fits && agree(table[1], positions) &&
                     (getBits() ? element.isInteger(8) && weight.isInteger(32)
                                : element == weight && isa<FloatType>(weight)),
                 "a weight for each tap, of the source's type or with bits");
}

LogicalResult GroupNormOp::verify() {
  Shape shape = shapeOf(getSource());
  if (shape.size() < 3 || !agree(shape, shapeOf(*this)))
    return require(*this, false, "images with channels and pixels");
  int64_t channels = getChannelsLast() ? shape.back() : shape[1];
  auto groups = int64_t(getGroups());
  return require(*this, channels > 0 && groups > 0 && channels % groups == 0,
                 "a static number of channels that its groups divide");
}

LogicalResult QuantizeOp::verify() {
  return require(
      *this,
      agree(shapeOf(*this), shapeOf(getSource())) &&
          getType().getElementType().isInteger(8) &&
          llvm::is_contained({Encoding::U8, Encoding::S8}, getEncoding()),
      "a result of bytes in its source's shape");
}

LogicalResult DecodeOp::verify() {
  Shape source = shapeOf(getSource());
  auto dividesSource = [&](Value blocks) {
    return !blocks ||
           llvm::equal(shapeOf(blocks), source,
                       [](int64_t count, int64_t size) {
                         return count == 1 || count == size ||
                                (count > 0 && size > 0 && size % count == 0);
                       });
  };
  return require(*this,
                 getPacked() ||
                     (agree(shapeOf(*this), source) &&
                      dividesSource(getZero()) && dividesSource(getScale())),
                 "its source's shape, in whole blocks of its zero and scale");
}

LogicalResult MatmulOp::verify() {
  Shape lhs = shapeOf(getLhs()), result = shapeOf(*this);
  return require(*this,
                 getBatchRank() < lhs.size() &&
                     agree(lhs.drop_back(), result.drop_back()) &&
                     isRightHandSide(shapeOf(getRhs()), getPacked(),
                                     lhs.take_front(getBatchRank()), lhs.back(),
                                     result.back()),
                 "[b.., m.., k] and [b.., k, n] to give [b.., m.., n]");
}

LogicalResult ConvOp::verify() {
  Shape input = shapeOf(getInput()), filter = shapeOf(getFilter());
  size_t spatial = input.size() - 2;
  if (input.size() < 3 || !areSteps(getStrides(), spatial) ||
      !areSteps(getDilations(), spatial) || getLow().size() != spatial)
    return require(*this, false,
                   "positive steps and a padding for each spatial dimension");
  SmallVector<int64_t> depth(spatial + 1, ShapedType::kDynamic);
  int64_t groups = filter.empty() ? 0 : filter.front();
  int64_t channels = shapeOf(*this).back();
  return require(
      *this,
      groups > 0 && channels >= 0 && channels % groups == 0 &&
          isRightHandSide(filter, getPacked(), groups, depth,
                          channels / groups) &&
          agree(input.back(), groups * filter.drop_back().back()),
      "a filter of [group, window.., in, out] that fits its channels");
}

LogicalResult CorrelateOp::verify() {
  Shape input = shapeOf(getInput()), result = shapeOf(*this);
  size_t spatial = input.size() - 2;
  if (input.size() < 3 || result.size() != spatial + 4 ||
      !ShapedType::isStaticShape(result.drop_front()) ||
      !areSteps(getStrides(), spatial) || !areSteps(getDilations(), spatial) ||
      int64_t(getLines()) < 1)
    return require(*this, false,
                   "a static window, positive steps, and a line in each part");
  SmallVector<int64_t> depth(spatial + 1, ShapedType::kDynamic);
  return require(*this,
                 isRightHandSide(shapeOf(getFactor()), getPacked(), result[1],
                                 depth, result.back()) &&
                     input.back() >= result[1] * result.drop_back().back(),
                 "factors that fit the result's channels");
}

LogicalResult AttentionOp::verify() {
  Shape query = shapeOf(getQuery()), result = shapeOf(*this);
  Shape value = shapeOf(getValue());
  if (query.size() < 2 || value.size() < 2)
    return require(*this, false, "matrices");
  auto isBound = [&](Value keys) {
    return shapeOf(keys).size() + 1 == query.size() &&
           getElementTypeOrSelf(keys).isInteger(32);
  };
  if (ValueRange bounds = getVisibleKeys();
      !bounds.empty() && (bounds.size() != 2 || !llvm::all_of(bounds, isBound)))
    return require(*this, false, "two bounds of i32, or none");
  Type f32 = Float32Type::get(getContext());
  SmallVector<Type> scalars = {f32};
  for (Value term : getTerms())
    scalars.push_back(getElementTypeOrSelf(term));
  if (getScoring().empty()
          ? scalars.size() > 2 || scalars.back() != f32
          : getScoring().size() > 1 || !hasScalarBody(*this, scalars, f32))
    return require(*this, false,
                   "at most one mask of f32, or a region that gives a score "
                   "from a product and its terms");
  if (getSinks() && !agree(shapeOf(getSinks()), query.drop_back()))
    return require(*this, false, "a sink for each query");
  Shape batch = query.drop_back(2);
  SmallVector<int64_t> scores(query);
  scores.back() = value.drop_back().back();
  auto fitsScores = [&](Value term) { return agree(shapeOf(term), scores); };
  return require(*this,
                 agree(query.drop_back(), result.drop_back()) &&
                     isRightHandSide(shapeOf(getKey()), getPacked(), batch,
                                     query.back(), scores.back()) &&
                     isRightHandSide(value, getPacked(), batch, scores.back(),
                                     result.back()) &&
                     llvm::all_of(getTerms(), fitsScores),
                 "[b.., q, d], [b.., d, k], [b.., k, v] and a mask of "
                 "[b.., q, k] to give [b.., q, v]");
}

template <typename Op> static LogicalResult verifyRows(Op op) {
  return require(
      op, !shapeOf(op).empty() && agree(shapeOf(op), shapeOf(op.getSource())),
      "rows, and the shape of its source");
}

LogicalResult SoftmaxOp::verify() { return verifyRows(*this); }

LogicalResult NormalizeOp::verify() {
  if (getRowRank() < 1 || getRowRank() > shapeOf(*this).size())
    return require(*this, false, "a row_rank from 1 to its rank");
  return verifyRows(*this);
}

LogicalResult ScatterOp::verify() {
  Shape updates = shapeOf(getUpdates()), starts = shapeOf(getStarts());
  size_t rank = shapeOf(*this).size();
  Type element = getType().getElementType();
  if (getAscends() >= std::min<uint64_t>(getBatchRank(), getDims().size()))
    return require(*this, false, "one of its entries and windows to ascend");
  return require(*this,
                 !starts.empty() && areDims(getDims(), rank) &&
                     starts.back() == int64_t(getDims().size()) &&
                     updates.size() == getBatchRank() + rank &&
                     agree(updates.drop_back(rank), starts.drop_back()) &&
                     hasScalarBody(*this, {element, element}, element),
                 "updates of [b.., window..], starts of [b.., dim], and a body "
                 "that combines two elements");
}

LogicalResult FourierOp::verify() {
  Shape source = shapeOf(getReal()), result = shapeOf(*this);
  int64_t length = shapeOf(getRoots())[1];
  auto isAxis = [](uint64_t axis) { return axis == 1 || axis == 2; };
  if (!isAxis(getAxis()) || !isAxis(getResultAxis()) || result.size() != 3)
    return require(*this, false, "axes of 1 or 2, and a result of rank 3");
  bool isFromReal = getHalved() && !getInverse();
  bool isToReal = getHalved() && getInverse();
  int64_t half = ShapedType::isDynamic(length) ? length : length / 2 + 1;
  SmallVector<int64_t> expected(3, source[3 - getAxis()]);
  expected[0] = source[0];
  expected[getResultAxis()] = isFromReal ? half : length;
  if (!isToReal && ShapedType::isStatic(expected[2]))
    expected[2] *= 2;
  return require(*this,
                 agree(result, expected) &&
                     agree(source[getAxis()], isToReal ? half : length) &&
                     (getImag() ? agree(shapeOf(getImag()), source) : true) &&
                     bool(getImag()) != isFromReal,
                 "a signal as long as its roots, and both parts unless that is "
                 "real");
}

LogicalResult ScanOp::verify() {
  Type element = getType().getElementType();
  return require(*this,
                 getAxis() < shapeOf(*this).size() &&
                     agree(shapeOf(*this), shapeOf(getSource())) &&
                     getInit().getType() == element &&
                     hasScalarBody(*this, {element, element}, element),
                 "its source's shape, an axis, and a body that combines two "
                 "elements");
}

LogicalResult ArgsortOp::verify() {
  if (!getType().getElementType().isInteger(64))
    return require(*this, false, "a result of i64");
  return verifySorting(*this, getKeys(), getAxis());
}

LogicalResult OrderOp::verify() {
  SmallVector<int64_t> rows(shapeOf(getKeys()));
  bool hasAxis = getAxis() < rows.size();
  if (hasAxis)
    rows[getAxis()] = ShapedType::kDynamic;
  return require(*this,
                 hasAxis && agree(rows, shapeOf(*this)) &&
                     getType().getElementType().isInteger(64),
                 "a result of i64, with its keys' shape but for the axis");
}

//===----------------------------------------------------------------------===//
// Loops and kernels
//===----------------------------------------------------------------------===//

LogicalResult LoopOp::verifyRegions() {
  SmallVector<Type> carried(getResultTypes());
  size_t tensors = llvm::count_if(carried, llvm::IsaPred<TensorType>);
  bool takesCarried = llvm::equal(getInits().getTypes(), carried) &&
                      llvm::equal(getBlock().getArgumentTypes(), carried);
  carried.push_back(getEnters().getType());
  return require(
      *this,
      takesCarried && isa<YieldOp>(getYield()) &&
          llvm::equal(getYield()->getOperandTypes(), carried) &&
          (getCapacities().empty() || getCapacities().size() == tensors),
      "one type for each carried value, a body that yields them and "
      "an i1, and a capacity for every tensor or for none");
}

LogicalResult KernelOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody().front().getTerminator());
  if (!yield || yield.getOperandTypes() != getResultTypes())
    return emitOpError("must yield values of its result types");
  return success();
}

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom(*this, getCalleeAttr()))
    return emitOpError() << "calls the unknown kernel " << getCalleeAttr();
  return success();
}

} // namespace mlir::lowering
