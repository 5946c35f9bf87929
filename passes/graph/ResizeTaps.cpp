#include "graph/ResizeTaps.h"

namespace mlir::lowering {

int64_t countTaps(Interpolation mode) {
  if (mode == Interpolation::Lanczos)
    return 6;
  if (mode == Interpolation::Cubic)
    return 4;
  return mode == Interpolation::Linear ? 2 : 1;
}

bool isInFixedPoint(ResizeOp op) {
  return countTaps(op.getMode()) > 1 &&
         op.getType().getElementType().isInteger();
}

/// Keys' cubic with the parameter `k`. A `distance` from 1 to 2 `isOuter`.
static Value weighCubic(Arithmetic a, double k, Value distance, Value isOuter) {
  Value inner = createPolynomial(a.b, distance, {k + 2, -(k + 3), 0, 1});
  Value outer = createPolynomial(a.b, distance, {k, -5 * k, 8 * k, -4 * k});
  return a.select(isOuter, outer, inner);
}

Value weighCubicTap(Arithmetic a, Value tap, Value t) {
  Value distance = a.abs(a.minus(t, a.toReal(a.minus(tap, a.index(1)))));
  Value isOuter = arith::OrIOp::create(a.b, a.isEqual(tap, a.index(0)),
                                       a.isEqual(tap, a.index(3)));
  return weighCubic(a, -0.75, distance, isOuter);
}

Type ResizeTaps::getRealType(ResizeOp op) {
  Builder b(op);
  return op.getType().getElementType().isF64() || isInFixedPoint(op)
             ? b.getF64Type()
             : b.getF32Type();
}

ResizeTaps::ResizeTaps(ImplicitLocOpBuilder &b, ResizeOp op, size_t i,
                       Value output)
    : Arithmetic{b, getRealType(op)}, op(op), scale(op.getScales()[i]),
      from(toValue(b, getSizes(b, op.getSource())[op.getAxes()[i]])),
      to(toValue(b, getSizes(b, op)[op.getAxes()[i]])), output(output) {}

Value ResizeTaps::getRatio() {
  if (op.getAlignCorners()) {
    Value ratio = over(toReal(last(from)), toReal(last(to)));
    return select(isLess(index(1), to), ratio, number(0));
  }
  return scale > 0 ? number(1 / scale) : over(toReal(from), toReal(to));
}

Value ResizeTaps::getCentre() {
  return times(plus(toReal(output), number(0.5)), getRatio());
}

/// Where the output element lies in the source.
Value ResizeTaps::getPosition() {
  if (op.getMode() == Interpolation::Nearest || op.getAlignCorners())
    return times(toReal(output), getRatio());
  if (op.getMode() == Interpolation::NearestExact)
    return getCentre();
  Value position = math::FmaOp::create(b, plus(toReal(output), number(0.5)),
                                       getRatio(), number(-0.5));
  return op.getMode() == Interpolation::Linear ? atLeast(position, number(0))
                                               : position;
}

/// Eager takes the floor in f32 even where it multiplies in f64.
Value ResizeTaps::getBase(Value position) {
  Value whole = arith::FPToSIOp::create(
      b, b.getI64Type(), floor(convert(position, b.getF32Type())));
  return atMost(arith::IndexCastOp::create(b, b.getIndexType(), whole),
                last(from));
}

/// Eager's kernel for small images works in f32, and ignores a scale that
/// leaves a size equal or doubled.
Value ResizeTaps::getNearest() {
  constexpr int64_t kSmallOutput = 128;
  Value usual = getBase(getPosition());
  if (!op.getShortcut() && op.getAxes().size() != 2)
    return usual;
  ResizeTaps narrow = *this;
  narrow.real = b.getF32Type();
  Value small = getBase(narrow.getPosition());
  if (op.getMode() == Interpolation::Nearest) {
    small = select(isEqual(to, plus(from, from)),
                   arith::ShRUIOp::create(b, output, index(1)), small);
    small = select(keepsSize(), output, small);
  }
  if (op.getShortcut())
    return small;
  Sizes sizes = getSizes(b, op);
  Size sides = add(b, sizes[op.getAxes()[0]], sizes[op.getAxes()[1]]);
  return select(isLess(index(kSmallOutput), toValue(b, sides)), usual, small);
}

Value ResizeTaps::getIndex(Value tap) {
  if (countTaps(op.getMode()) == 1)
    return getNearest();
  Value base = getBase(getPosition());
  if (op.getMode() == Interpolation::Linear)
    return select(keepsSize(), output, atMost(plus(base, tap), last(from)));
  if (isInFixedPoint(op))
    base = select(keepsSize(), output, base);
  return atMost(atLeast(last(plus(base, tap)), index(0)), last(from));
}

Value ResizeTaps::getWeight(Value tap) {
  Value position = getPosition();
  Value t = minus(position, toReal(getBase(position)));
  t = atMost(atLeast(t, number(0)), number(1));
  if (op.getMode() == Interpolation::Linear || isInFixedPoint(op))
    t = select(keepsSize(), number(0), t);
  if (op.getMode() == Interpolation::Cubic)
    return weighCubicTap(*this, tap, t);
  return select(isEqual(tap, index(0)), minus(number(1), t), t);
}

/// The end of the filter on the `side` -1 or 1.
Value ResizeTaps::getEdge(double side) {
  double radius = double(countTaps(op.getMode())) / 2;
  Value edge = plus(getCentre(), times(getStretch(), number(side * radius)));
  Value whole = arith::FPToSIOp::create(
      b, b.getI64Type(),
      plus(convert(edge, b.getF64Type()), createFloat(b, b.getF64Type(), 0.5)));
  return arith::IndexCastOp::create(b, b.getIndexType(), whole);
}

Value ResizeTaps::getFirst() {
  return select(keepsSize(), output,
                atMost(atLeast(getEdge(-1), index(0)), last(from)));
}

Value ResizeTaps::getEnd() {
  Value least = plus(getFirst(), index(1));
  return select(keepsSize(), least, atLeast(atMost(getEdge(1), from), least));
}

Value ResizeTaps::getFilterWeight(Value tap) {
  Value source = plus(getFirst(), tap);
  Value distance =
      abs(times(plus(minus(toReal(source), getCentre()), number(0.5)),
                over(number(1), getStretch())));
  Value radius = number(double(countTaps(op.getMode())) / 2), weight;
  auto sinc = [&](Value x) {
    Value angle = times(x, number(llvm::numbers::pi));
    return select(isEqual(x, number(0)), number(1),
                  over(math::SinOp::create(b, angle), angle));
  };
  if (op.getMode() == Interpolation::Linear)
    weight = minus(number(1), distance);
  else if (op.getMode() == Interpolation::Cubic)
    weight = weighCubic(*this, -0.5, distance, isLess(number(1), distance));
  else
    weight = times(sinc(distance), sinc(over(distance, radius)));
  weight = select(isLess(distance, radius), weight, number(0));
  return select(isLess(source, getEnd()),
                select(keepsSize(), number(1), weight), number(0));
}

} // namespace mlir::lowering
