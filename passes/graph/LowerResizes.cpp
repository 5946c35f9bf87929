// The index rules are those of docs/composites.md.

#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERRESIZES
#include "graph/Passes.h.inc"

static int64_t countTaps(Interpolation mode) {
  if (mode == Interpolation::Cubic)
    return 4;
  return mode == Interpolation::Linear ? 2 : 1;
}

namespace {

/// Builds the scalar arithmetic for one tap of one output position. It is the
/// body of a map over `[tap, position]`.
class Tap {
public:
  Tap(ImplicitLocOpBuilder &b, ResizeOp op, double scale, Size from, Size to)
      : b(b), op(op), scale(scale), from(toValue(b, from)), to(toValue(b, to)),
        tap(linalg::IndexOp::create(b, 0)),
        output(linalg::IndexOp::create(b, 1)) {}

  Value getIndex() {
    Value index = floor(getPosition());
    if (countTaps(op.getMode()) > 1)
      index = arith::AddIOp::create(b, index, tap);
    if (op.getMode() == Interpolation::Cubic)
      index = arith::MaxSIOp::create(
          b, arith::SubIOp::create(b, index, integer(1)), integer(0));
    index = arith::MinSIOp::create(b, index, last(from));
    if (op.getMode() == Interpolation::Linear)
      index = arith::SelectOp::create(b, keepsSize(), output, index);
    return arith::IndexCastOp::create(b, b.getI32Type(), index);
  }

  Value getWeight() {
    Value position = getPosition();
    Value t = minus(position, toFloat(floor(position)));
    t = arith::MaximumFOp::create(b, t, number(0));
    t = arith::MinimumFOp::create(b, t, number(1));
    if (op.getMode() == Interpolation::Linear) {
      t = arith::SelectOp::create(b, keepsSize(), number(0), t);
      return arith::SelectOp::create(b, isTap(0), minus(number(1), t), t);
    }
    constexpr double kA = -0.75;
    Value distance = math::AbsFOp::create(
        b, minus(t, toFloat(arith::SubIOp::create(b, tap, integer(1)))));
    Value inner = createPolynomial(b, distance, {kA + 2, -(kA + 3), 0, 1});
    Value outer = createPolynomial(b, distance, {kA, -5 * kA, 8 * kA, -4 * kA});
    Value isOuter = arith::OrIOp::create(b, isTap(0), isTap(3));
    return arith::SelectOp::create(b, isOuter, outer, inner);
  }

private:
  Value getRatio() {
    if (op.getAlignCorners()) {
      // With one output, the ratio only multiplies zero.
      Value steps = arith::MaxSIOp::create(b, last(to), integer(1));
      return arith::DivFOp::create(b, toFloat(last(from)), toFloat(steps));
    }
    if (scale > 0)
      return number(1 / scale);
    return arith::DivFOp::create(b, toFloat(from), toFloat(to));
  }

  /// Where the output element lies in the source.
  Value getPosition() {
    Value i = toFloat(output), ratio = getRatio();
    if (op.getMode() == Interpolation::Nearest || op.getAlignCorners())
      return arith::MulFOp::create(b, i, ratio);
    Value center = arith::AddFOp::create(b, i, number(0.5));
    if (op.getMode() == Interpolation::NearestExact)
      return arith::MulFOp::create(b, center, ratio);
    Value position = math::FmaOp::create(b, center, ratio, number(-0.5));
    if (op.getMode() == Interpolation::Linear)
      position = arith::MaximumFOp::create(b, position, number(0));
    return position;
  }

  Value floor(Value position) {
    Value whole = arith::FPToSIOp::create(b, b.getI64Type(),
                                          math::FloorOp::create(b, position));
    whole = arith::IndexCastOp::create(b, b.getIndexType(), whole);
    return arith::MinSIOp::create(b, whole, last(from));
  }

  Value toFloat(Value index) {
    return arith::SIToFPOp::create(
        b, b.getF32Type(),
        arith::IndexCastOp::create(b, b.getI64Type(), index));
  }

  Value equal(Value lhs, Value rhs) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, lhs, rhs);
  }

  Value keepsSize() { return equal(from, to); }
  Value isTap(int64_t which) { return equal(tap, integer(which)); }
  Value last(Value size) { return arith::SubIOp::create(b, size, integer(1)); }
  Value minus(Value x, Value y) { return arith::SubFOp::create(b, x, y); }
  Value number(double value) { return createFloat(b, b.getF32Type(), value); }
  Value integer(int64_t i) { return arith::ConstantIndexOp::create(b, i); }

  ImplicitLocOpBuilder &b;
  ResizeOp op;
  double scale;
  Value from, to, tap, output;
};

/// The tables of one axis, both `[tap, position]`.
struct Axis {
  int64_t dim;
  Value indices, weights;
};

} // namespace

/// The source's size over the result's along the `i`th axis, if that is known.
static std::optional<double> estimateRatio(ResizeOp op, size_t i) {
  int64_t from = op.getSource().getType().getDimSize(op.getAxes()[i]);
  int64_t to = op.getType().getDimSize(op.getAxes()[i]);
  if (from > 0 && to > 0)
    return double(from) / double(to);
  if (op.getScales()[i] > 0)
    return 1 / op.getScales()[i];
  return std::nullopt;
}

/// How far apart in the source the results along its last dimension lie. Null
/// if that dimension is not resized.
static FloatAttr estimateSlope(ResizeOp op) {
  constexpr double kTypicalSlope = 2;
  for (auto [i, axis] : llvm::enumerate(op.getAxes()))
    if (axis == op.getType().getRank() - 1)
      return Builder(op).getF64FloatAttr(
          estimateRatio(op, i).value_or(kTypicalSlope));
  return {};
}

/// True if storing the result of the last axis costs less than the taps that it
/// spares. Costs are for one result, in plain loads.
static bool paysToSeparate(ResizeOp op) {
  constexpr double kPermutedLoad = 3, kStoreAndReload = 16;
  if (op.getAxes().size() < 2)
    return false;
  auto taps = double(countTaps(op.getMode()));
  bool isAlongRows = op.getAxes().back() == op.getType().getRank() - 1;
  double lastAxis = taps * (isAlongRows ? kPermutedLoad : 1);
  double otherTaps = 1, stored = 1;
  for (size_t i = 0; i + 1 < op.getAxes().size(); ++i) {
    otherTaps *= taps;
    stored *= estimateRatio(op, i).value_or(1);
  }
  return stored * (lastAxis + kStoreAndReload) + otherTaps <
         otherTaps * lastAxis;
}

/// Interpolates along `axes`, innermost last, with the others' taps in `index`.
static Value interpolate(ImplicitLocOpBuilder &b, ResizeOp op,
                         ArrayRef<Axis> axes, SmallVector<Value> index) {
  if (axes.empty()) {
    auto element = tensor::ExtractOp::create(b, op.getSource(), index);
    if (FloatAttr slope = estimateSlope(op))
      element->setAttr(LoweringDialect::SlopeAttrHelper::getNameStr(), slope);
    return element;
  }
  const Axis &axis = axes.front();
  Value position = index[axis.dim], sum;
  for (int64_t tap = 0; tap < countTaps(op.getMode()); ++tap) {
    Value entry[] = {arith::ConstantIndexOp::create(b, tap), position};
    index[axis.dim] = arith::IndexCastOp::create(
        b, b.getIndexType(), tensor::ExtractOp::create(b, axis.indices, entry));
    Value element = interpolate(b, op, axes.drop_front(), index);
    if (!axis.weights)
      return element;
    Value weight = tensor::ExtractOp::create(b, axis.weights, entry);
    sum = sum ? createMultiplyAdd(b, element, weight, sum)
              : arith::MulFOp::create(b, element, weight);
  }
  return sum;
}

static Value lowerResize(ImplicitLocOpBuilder &b, ResizeOp op);

/// Resizes along the last axis ahead of `op`, and leaves it the others.
static void separateLastAxis(ImplicitLocOpBuilder &b, ResizeOp op) {
  int64_t dim = op.getAxes().back();
  Sizes sizes = getSizes(b, op.getSource());
  sizes[dim] = getSizes(b, op)[dim];
  RankedTensorType type = getTensorType(sizes, b.getF32Type());
  auto first = ResizeOp::create(b, type, op.getSource(), op.getMode(), dim,
                                op.getScales().back(), op.getAlignCorners(),
                                getDynamicSizes(b, type, sizes));
  op.getSourceMutable().assign(lowerResize(b, first));
  first.erase();
  op.setAxes(op.getAxes().drop_back());
  op.setScales(op.getScales().drop_back());
}

static Value lowerResize(ImplicitLocOpBuilder &b, ResizeOp op) {
  Sizes from = getSizes(b, op.getSource()), to = getSizes(b, op);
  int64_t taps = countTaps(op.getMode());
  SmallVector<Axis> axes;
  for (size_t i = 0; i < op.getAxes().size(); ++i) {
    int64_t dim = op.getAxes()[i];
    auto tabulate = [&](Type type, Value (Tap::*entry)()) -> Value {
      linalg::GenericOp table = createMap(
          b, {b.getIndexAttr(taps), to[dim]}, type, {},
          [&](ImplicitLocOpBuilder &b, ValueRange) {
            return (Tap(b, op, op.getScales()[i], from[dim], to[dim]).*entry)();
          });
      setLabel(table, "taps");
      return table.getResult(0);
    };
    axes.push_back(
        {dim, tabulate(b.getI32Type(), &Tap::getIndex),
         taps > 1 ? tabulate(b.getF32Type(), &Tap::getWeight) : Value()});
  }

  linalg::GenericOp resize = createMap(
      b, to, b.getF32Type(), {}, [&](ImplicitLocOpBuilder &b, ValueRange) {
        SmallVector<Value> index;
        for (size_t dim = 0; dim < to.size(); ++dim)
          index.push_back(linalg::IndexOp::create(b, dim));
        return interpolate(b, op, axes, index);
      });
  setLabel(resize, "resize");
  return resize.getResult(0);
}

static Value lowerInSteps(ImplicitLocOpBuilder &b, ResizeOp op) {
  while (paysToSeparate(op))
    separateLastAxis(b, op);
  return lowerResize(b, op);
}

namespace {
struct LowerResizes : impl::LowerResizesBase<LowerResizes> {
  using Base::Base;

  void runOnOperation() override {
    lowerEach(getOperation(), separate ? lowerInSteps : lowerResize);
  }
};
} // namespace

} // namespace mlir::lowering
