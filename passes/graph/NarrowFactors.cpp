#include "graph/NarrowFactors.h"

#include "mlir/IR/Matchers.h"
#include "support/Builders.h"
#include "support/Encodings.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::lowering {

using Traced = std::optional<NarrowFactor>;

Value NarrowFactor::decode(ImplicitLocOpBuilder &b, bool isForTile) const {
  RankedTensorType type = typeOf(source).clone(b.getF32Type());
  return DecodeOp::create(b, type, source, encoding, zero, scale,
                          /*sums=*/Value(), /*factor=*/isForTile,
                          /*packed=*/false,
                          getDynamicSizes(b, type, getSizes(b, source)));
}

static bool isOne(int64_t size) { return size == 1; }

static bool isUniform(Value blocks) {
  return !blocks || llvm::all_of(typeOf(blocks).getShape(), isOne);
}

/// Gives `factor` the `source`, and has `move` rearrange its zero and scale to
/// suit. Nothing if that returns null.
static Traced rearrange(ImplicitLocOpBuilder &b, NarrowFactor factor,
                        Value source, function_ref<Value(Value)> move) {
  factor.source = source;
  SmallVector<int64_t> ones(typeOf(source).getRank(), 1);
  for (Value *blocks : {&factor.zero, &factor.scale}) {
    if (!*blocks)
      continue;
    DenseElementsAttr literal;
    if (!isUniform(*blocks))
      *blocks = move(*blocks);
    else if (matchPattern(*blocks, m_Constant(&literal)))
      *blocks = arith::ConstantOp::create(
          b, literal.reshape(literal.getType().clone(ones)));
    else
      *blocks = createReshape(b, *blocks,
                              getAsIndexOpFoldResult(b.getContext(), ones));
    if (!*blocks)
      return std::nullopt;
  }
  return factor;
}

/// `factor` as the generic `op` reads its `input`.
static Traced view(ImplicitLocOpBuilder &b, const NarrowFactor &factor,
                   linalg::GenericOp op, OpOperand *input) {
  AffineMap map = op.getMatchingIndexingMap(input);
  Value result = op.getResult(0);
  if (map.isIdentity() &&
      typeOf(factor.source).getShape() == typeOf(result).getShape())
    return factor;
  SmallVector<AffineExpr> index(map.getResults());
  Value source = createView(b, getSizes(b, result), {factor.source, index});
  return rearrange(b, factor, source, [&](Value blocks) -> Value {
    if (!map.isProjectedPermutation(/*allowZeroInResults=*/true))
      return {};
    Sizes sizes(map.getNumDims(), b.getIndexAttr(1));
    for (auto [position, size] : llvm::zip_equal(index, getSizes(b, blocks))) {
      auto loop = dyn_cast<AffineDimExpr>(position);
      if (!loop || isOneInteger(size))
        continue;
      // The types must show whether it has an element for each of the source's.
      if (isa<Value>(size) != typeOf(result).isDynamicDim(loop.getPosition()))
        return {};
      sizes[loop.getPosition()] = size;
    }
    return createView(b, sizes, {blocks, index});
  });
}

/// How many of the last dimensions of each shape make the fewest equal
/// elements. All of them, if that takes a dynamic size.
static std::pair<size_t, size_t> matchLastDims(ArrayRef<int64_t> from,
                                               ArrayRef<int64_t> to) {
  for (size_t i = 1, j = 1; i <= from.size() && j <= to.size();) {
    if (*llvm::min_element(from.take_back(i)) <= 0 ||
        *llvm::min_element(to.take_back(j)) <= 0)
      break;
    int64_t had = llvm::product_of(from.take_back(i));
    int64_t has = llvm::product_of(to.take_back(j));
    if (had == has)
      return {i, j};
    ++(had < has ? i : j);
  }
  return {from.size(), to.size()};
}

/// `blocks` for the result of `op`, or null if its blocks are boxes no more.
static Value reshapeBlocks(ImplicitLocOpBuilder &b, Value blocks,
                           ReshapeOp op) {
  ArrayRef<int64_t> counts = typeOf(blocks).getShape();
  ArrayRef<int64_t> from = op.getSource().getType().getShape();
  ArrayRef<int64_t> to = op.getType().getShape();
  Sizes sizes = getSizes(b, op);
  while (!to.empty()) {
    auto [had, has] = matchLastDims(from, to);
    ArrayRef<int64_t> own = counts.take_back(had);
    auto group = MutableArrayRef(sizes).take_front(to.size()).take_back(has);
    if (llvm::all_of(own, isOne)) {
      llvm::fill(group, b.getIndexAttr(1));
    } else if (own != from.take_back(had)) {
      if (llvm::count_if(from.take_back(had), isOne) != int64_t(had) - 1 ||
          llvm::count_if(to.take_back(has), isOne) != int64_t(has) - 1 ||
          ShapedType::isDynamicShape(to.take_back(has)))
        return {};
      *llvm::find_if_not(group, isOneInteger) =
          b.getIndexAttr(llvm::product_of(own));
    }
    counts = counts.drop_back(had);
    from = from.drop_back(had);
    to = to.drop_back(has);
  }
  return createReshape(b, blocks, sizes);
}

static Traced tracePad(ImplicitLocOpBuilder &b, PadOp op) {
  if (!matchPattern(op.getValue(), m_PosZeroFloat()))
    return std::nullopt;
  Traced factor = traceFactor(op.getSource());
  std::optional<int64_t> zero =
      factor ? getLiteralZero(factor->zero) : std::nullopt;
  if (!factor || !zero)
    return std::nullopt;
  auto [least, greatest] = getByteRange(factor->encoding);
  if (*zero < least || *zero > greatest ||
      (*zero != 0 && factor->encoding == Encoding::S4))
    return std::nullopt;
  Type element = getElementTypeOrSelf(factor->source);
  Value filler =
      *zero == 0 ? createZero(b, element)
                 : createInteger(b, RankedTensorType::get({}, element), *zero);
  return rearrange(b, *factor, cloneOnto(b, op, {factor->source, filler}),
                   [](Value) { return Value(); });
}

/// What `conversion`, a scalar op, widens the elements of `input` from.
static Traced traceConversion(Operation *conversion, Value input) {
  Type from = getElementTypeOrSelf(input);
  if (isa<arith::ExtFOp>(conversion)) {
    if (Traced factor = traceFactor(input))
      return factor;
    std::optional<Encoding> encoding = getEncoding(from);
    return encoding ? Traced({input, *encoding}) : std::nullopt;
  }
  if (!from.isInteger(8) ||
      !isa<arith::SIToFPOp, arith::UIToFPOp, arith::ExtSIOp, arith::ExtUIOp>(
          conversion) ||
      conversion->getResult(0).getType().getIntOrFloatBitWidth() == 8)
    return std::nullopt;
  bool isUnsigned = isa<arith::UIToFPOp, arith::ExtUIOp>(conversion);
  return NarrowFactor{input, isUnsigned ? Encoding::U8 : Encoding::S8};
}

/// The tensor that `op`'s `input` repeats, with a 1 for each repeated
/// dimension.
static Value findRepeated(ImplicitLocOpBuilder &b, linalg::GenericOp op,
                          OpOperand *input) {
  AffineMap map = op.getMatchingIndexingMap(input);
  Value tensor = input->get();
  for (linalg::GenericOp inner;
       (inner = tensor.getDefiningOp<linalg::GenericOp>()) && isView(inner);
       tensor = inner.getInputs().front())
    map = inner.getIndexingMapsArray().front().compose(map);
  if (!isTensor(tensor) ||
      !map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return {};
  Sizes sizes = getSizes(b, op.getResult(0));
  for (auto [dim, size] : llvm::enumerate(sizes))
    if (!map.isFunctionOfDim(dim))
      size = b.getIndexAttr(1);
  return createView(b, sizes, {tensor, llvm::to_vector(map.getResults())});
}

/// True if `tensor` comes from bytes alone. Asking this first keeps the search
/// through products of products from branching.
static bool comesFromBytes(Value tensor) {
  if (getElementTypeOrSelf(tensor).getIntOrFloatBitWidth() == 8)
    return true;
  Operation *op = tensor.getDefiningOp();
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  return (generic ? generic.getNumDpsInputs() == 1
                  : isa_and_present<ReshapeOp>(op)) &&
         getElementTypeOrSelf(op->getOperand(0)).isIntOrFloat() &&
         comesFromBytes(op->getOperand(0));
}

/// Dequantizing as people write it: `bytes.float() * scale`.
static Traced traceScaling(ImplicitLocOpBuilder &b, linalg::GenericOp op) {
  for (int64_t scaled : {0, 1}) {
    OpOperand *input = op.getDpsInputOperand(scaled);
    Traced factor =
        comesFromBytes(input->get()) ? traceFactor(input->get()) : std::nullopt;
    if (!factor || factor->scale || countBits(factor->encoding) > 8)
      continue;
    factor = view(b, *factor, op, input);
    Value scale = findRepeated(b, op, op.getDpsInputOperand(1 - scaled));
    if (!factor || !scale)
      continue;
    factor->scale = createConversion(b, scale, b.getF32Type());
    return factor;
  }
  return std::nullopt;
}

static Traced traceMap(ImplicitLocOpBuilder &b, linalg::GenericOp op) {
  Block &body = *op.getBody();
  if (op.getNumResults() != 1 || !op.isAllParallelLoops() ||
      op.getNumDpsInputs() == 0 || body.getOperations().size() > 2 ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      !llvm::all_of(op.getInputs(), isTensor))
    return std::nullopt;
  Operation *scalar = body.back().getOperand(0).getDefiningOp();
  if (!isView(op) &&
      !(scalar && llvm::equal(scalar->getOperands(), op.getRegionInputArgs())))
    return std::nullopt;
  if (isa_and_present<arith::MulFOp>(scalar))
    return traceScaling(b, op);
  OpOperand *input = op.getDpsInputOperand(0);
  Traced factor = scalar ? traceConversion(scalar, input->get())
                         : traceFactor(input->get());
  return factor ? view(b, *factor, op, input) : std::nullopt;
}

static bool holdsNibbles(Value bytes) {
  Operation *op = bytes.getDefiningOp();
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  if (isa_and_present<ReshapeOp>(op) || (generic && isView(generic)))
    return holdsNibbles(op->getOperand(0));
  return isa_and_present<UnpackNibblesOp>(op);
}

static Traced traceDecode(DecodeOp op) {
  bool isNibbles =
      op.getEncoding() == Encoding::S8 && holdsNibbles(op.getSource());
  return NarrowFactor{op.getSource(),
                      isNibbles ? Encoding::S4 : op.getEncoding(), op.getZero(),
                      op.getScale()};
}

Traced traceFactor(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (!op)
    return std::nullopt;
  // New ops go beside those that they stand for, which may be outside a loop.
  ImplicitLocOpBuilder b(op->getLoc(), op);
  return llvm::TypeSwitch<Operation *, Traced>(op)
      .Case(traceDecode)
      .Case([&](linalg::GenericOp op) { return traceMap(b, op); })
      .Case([&](PadOp op) { return tracePad(b, op); })
      .Case<ReshapeOp, SliceOp>([&](Operation *op) -> Traced {
        Traced factor = traceFactor(op->getOperand(0));
        if (!factor)
          return std::nullopt;
        Value source = cloneOnto(b, op, factor->source);
        return rearrange(b, *factor, source, [&](Value blocks) {
          auto reshape = dyn_cast<ReshapeOp>(op);
          return reshape ? reshapeBlocks(b, blocks, reshape) : Value();
        });
      })
      .Default(Traced());
}

} // namespace mlir::lowering
