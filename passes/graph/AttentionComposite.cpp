// Both versions of the attention composite, as `lowering.attention`.

#include "graph/Composite.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/SmallFloats.h"

#include <cmath>

namespace mlir::lowering {

static std::string describeShape(Value tensor) {
  return describeSizes(typeOf(tensor).getShape());
}

/// Gives the operand `name` the leading sizes `batch`, repeating each matrix as
/// broadcasting and grouped queries ask, and transposing it on request.
static Value spreadOverBatch(ImplicitLocOpBuilder &b, Composite attention,
                             StringRef name, ArrayRef<Size> batch,
                             bool transpose) {
  Value matrices = attention.operand(name);
  int64_t rank = batch.size() + 2;
  Input input = broadcastInput(matrices, rank);
  Sizes own = getSizes(b, matrices);
  int64_t missing = rank - own.size();
  for (int64_t dim = missing; dim < rank - 2; ++dim) {
    std::optional<int64_t> have = getConstantIntValue(own[dim - missing]);
    std::optional<int64_t> want = getConstantIntValue(batch[dim]);
    if (have != 1 && have.has_value() != want.has_value())
      return attention.decline(
          "the kernel needs a batch size to be static in both the query and "
          "the {0}, or in neither, and these have the shapes {1} and {2}",
          name, describeShape(attention.operand("query")),
          describeShape(matrices));
    if (have > 1 && want > have)
      input.index[dim - missing] =
          b.getAffineDimExpr(dim).floorDiv(*want / *have);
  }
  Sizes sizes(batch);
  sizes.append(own.end() - 2, own.end());
  MutableArrayRef<AffineExpr> last = MutableArrayRef(input.index).take_back(2);
  last[0] = b.getAffineDimExpr(transpose ? rank - 1 : rank - 2);
  last[1] = b.getAffineDimExpr(transpose ? rank - 2 : rank - 1);
  if (transpose)
    std::swap(sizes[rank - 2], sizes[rank - 1]);
  return createView(b, sizes, input);
}

static Value toAdditiveMask(ImplicitLocOpBuilder &b, Value mask) {
  if (!typeOf(mask).getElementType().isInteger(1))
    return mask;
  Type f32 = b.getF32Type();
  Input input = {mask, getLoops(b.getContext(), typeOf(mask).getRank())};
  return createMap(b, getSizes(b, mask), f32, input,
                   [&](ImplicitLocOpBuilder &b, ValueRange keep) -> Value {
                     Value zero = createFloat(b, f32, 0);
                     Value never = createFloat(b, f32, -INFINITY);
                     return arith::SelectOp::create(b, keep[0], zero, never);
                   })
      .getResult(0);
}

namespace {

/// The steps between the product of a query and a key, and their score.
/// Version 1 has only a scale and a mask to add, which need no region.
class Scoring {
public:
  Scoring(ImplicitLocOpBuilder &b, Composite attention, int64_t width)
      : mask(attention.operand("attn_mask")), scale(1 / std::sqrt(width)) {
    if (auto given = attention.get<FloatAttr>("scale"))
      scale = given.getValueAsDouble();
    if (attention.version() == 1) {
      mask = mask ? toAdditiveMask(b, mask) : mask;
      return;
    }
    if (mask && !typeOf(mask).getElementType().isInteger(1))
      mask = getFloats(b, attention, "attn_mask");
    bias = getFloats(b, attention, "bias");
    sinks = getFloats(b, attention, "sinks");
    softcap = attention.get<FloatAttr>("softcap");
    maskedScore = attention.get<FloatAttr>("masked_score");
    half = attention.flag("rounds_scores") ? attention.widenedFrom() : Type();
    hasRegion = mask || bias || softcap || half;
  }

  /// The op's `masks`, where the scores have these `sizes`.
  SmallVector<Value> createMasks(ImplicitLocOpBuilder &b,
                                 ArrayRef<Size> sizes) {
    auto rank = int64_t(sizes.size());
    SmallVector<Value> masks;
    for (Value term : {bias, mask})
      if (term)
        masks.push_back(createView(b, sizes, broadcastInput(term, rank)));
    if (!sinks)
      return masks;
    Input column = broadcastInput(sinks, rank);
    if (!column.index.empty())
      column.index.back() = b.getAffineConstantExpr(0);
    masks.push_back(createView(b, sizes.drop_back(), column));
    return masks;
  }

  /// What the kernel multiplies by, which is cheaper than a step of the region.
  double getKernelScale() {
    if (half)
      return 1;
    return softcap ? scale / softcap.getValueAsDouble() : scale;
  }

  void writeRegion(AttentionOp op) {
    ImplicitLocOpBuilder b(op.getLoc(), op.getContext());
    Block *body = b.createBlock(&op.getScoring().front());
    Value product = body->addArgument(b.getF32Type(), b.getLoc());
    Value score = scaleAndCap(b, product);
    for (Value term : op.getTerms())
      score = applyTerm(
          b, score, body->addArgument(getElementTypeOrSelf(term), b.getLoc()));
    YieldOp::create(b, score);
  }

  bool hasRegion = false;
  /// Each step is rounded to this, if it is not null.
  Type half;

private:
  static Value getFloats(ImplicitLocOpBuilder &b, Composite attention,
                         StringRef name) {
    Value given = attention.operand(name);
    if (!given)
      return {};
    return createConversion(b, given, b.getF32Type(),
                            attention.isUnsigned(given) ||
                                getElementTypeOrSelf(given).isInteger(1));
  }

  Value round(ImplicitLocOpBuilder &b, Value x) {
    return half ? roundTo(b, x, half) : x;
  }

  /// Multiplies or divides `x`, which is rounded already.
  template <typename Op>
  Value step(ImplicitLocOpBuilder &b, Value x, double number) {
    if (number == 1)
      return x;
    x = Op::create(b, x, createFloat(b, x.getType(), number));
    // A power of two keeps a bf16 exact, down to scores too small to matter.
    bool isExact =
        half && half.isBF16() && APFloat(number).getExactLog2Abs() != INT_MIN;
    return isExact ? x : round(b, x);
  }

  Value scaleAndCap(ImplicitLocOpBuilder &b, Value x) {
    if (half)
      x = step<arith::MulFOp>(b, round(b, x), scale);
    if (!softcap)
      return x;
    double cap = softcap.getValueAsDouble();
    if (half)
      x = step<arith::DivFOp>(b, x, cap);
    return step<arith::MulFOp>(b, round(b, math::TanhOp::create(b, x)), cap);
  }

  Value applyTerm(ImplicitLocOpBuilder &b, Value score, Value term) {
    if (!term.getType().isInteger(1))
      return round(b, arith::AddFOp::create(b, score, term));
    Value hidden =
        createFloat(b, score.getType(),
                    maskedScore ? maskedScore.getValueAsDouble() : -INFINITY);
    return arith::SelectOp::create(b, term, score, round(b, hidden));
  }

  Value mask, bias, sinks;
  double scale;
  FloatAttr softcap, maskedScore;
};

} // namespace

Value expandAttention(ImplicitLocOpBuilder &b, Composite attention) {
  for (StringRef name : {"query", "key", "value"})
    if (!attention.operand(name))
      return attention.declineWithout(name);
  Value query = attention.operand("query");
  if (typeOf(query).getShape().drop_back() !=
      attention.type().getShape().drop_back())
    return attention.decline("the kernel does not broadcast the query, and "
                             "this has the shape {0} for a result of {1}",
                             describeShape(query),
                             describeSizes(attention.type().getShape()));
  int64_t width = typeOf(query).getShape().back();
  if (width <= 0)
    return attention.decline("the kernel needs a static, nonzero head size, "
                             "and the query has the shape {0}",
                             describeShape(query));
  // Grouping by a ratio that is only known at run time has no affine map.
  auto hasDynamicHeads = [](Value tensor) {
    RankedTensorType type = typeOf(tensor);
    return type.getRank() > 2 && type.isDynamicDim(type.getRank() - 3);
  };
  if (attention.flag("enable_gqa") && hasDynamicHeads(query))
    return attention.decline("with enable_gqa the kernel needs a static number "
                             "of heads, and the query has the shape {0}",
                             describeShape(query));

  Sizes sizes = getSizes(b, query);
  ArrayRef<Size> batch = ArrayRef(sizes).drop_back(2);
  Value key = spreadOverBatch(b, attention, "key", batch, /*transpose=*/true);
  if (!key)
    return {};
  Value value =
      spreadOverBatch(b, attention, "value", batch, /*transpose=*/false);
  if (!value)
    return {};
  Scoring scoring(b, attention, width);
  sizes.back() = getSizes(b, key).back();
  SmallVector<Value> masks = scoring.createMasks(b, sizes);
  sizes.back() = getSizes(b, value).back();
  RankedTensorType type = getTensorType(sizes, b.getF32Type());
  auto op = AttentionOp::create(
      b, type, query, key, value, masks, APFloat(scoring.getKernelScale()),
      attention.flag("is_causal"), /*packed=*/false,
      scoring.half ? TypeAttr::get(scoring.half) : TypeAttr(),
      getDynamicSizes(b, type, sizes), /*scoringCount=*/scoring.hasRegion);
  if (scoring.hasRegion)
    scoring.writeRegion(op);
  return op;
}

} // namespace mlir::lowering
