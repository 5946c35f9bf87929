// The trigonometric functions, their inverse, and the remainder.

#include "cpu/Coefficients.h"
#include "cpu/Elementary.h"

namespace mlir::lowering::elementary {

namespace {
/// Of what is left of an angle after whole quarter turns.
struct Quadrant {
  Real sine, cosine;
  /// Their number is in the low bits.
  Bits turns;

  /// Has one bit of that number as its top bit.
  Bits getBit(int64_t bit) const { return turns << (sine.pick(31, 63) - bit); }
};
} // namespace

Mask isHugeAngle(Real x) {
  return abs(x) > (x.isDouble() && x.unit->hasFma ? 0x1p30 : 0x1p20);
}

/// Subtracts pi / 2 piece by piece, so that what cancels does so exactly.
static Real subtractTurns(Real x, Real turns) {
  ArrayRef<double> pieces = x.pick(kHalfPi.single, kHalfPi.twice);
  if (!x.unit->hasFma && !x.isDouble())
    return narrow(subtractTurns(widen(x), widen(turns)));
  for (double piece : x.unit->hasFma ? pieces : ArrayRef(kHalfPiInShortPieces))
    x = fma(turns, -piece, x);
  return x;
}

static Quadrant findQuadrant(Real x) {
  Real size = abs(x);
  Real shifted = fma(size, 2 * llvm::numbers::inv_pi, getShifter(x));
  Real r = subtractTurns(size, shifted - getShifter(x)), square = r * r;
  Real sine = fma(r * square, evaluate(kSin, square), r);
  Real cosine = fma(square, fma(square, evaluate(kCos, square), -0.5), 1);
  return {sine, cosine, toBits(shifted)};
}

Real sin(Real x) {
  Quadrant q = findQuadrant(x);
  Real result = select(hasTopBit(q.getBit(0)), q.cosine, q.sine);
  return flipSign(result, q.getBit(1) ^ toBits(x));
}

Real cos(Real x) {
  Quadrant q = findQuadrant(x);
  Bits odd = q.getBit(0);
  Real result = select(hasTopBit(odd), q.sine, q.cosine);
  return flipSign(result, q.getBit(1) ^ odd);
}

Real tan(Real x) {
  Quadrant q = findQuadrant(x);
  Bits odd = q.getBit(0);
  Real dividend = select(hasTopBit(odd), q.cosine, q.sine);
  Real result = dividend / select(hasTopBit(odd), q.sine, q.cosine);
  return flipSign(result, odd ^ toBits(x));
}

Real atan2(Real y, Real x) {
  Real across = abs(x), up = abs(y);
  Mask isSteep = up > across;
  Real small = select(isSteep, across, up);
  Real ratio = small / select(isSteep, up, across);
  // Two zeros or two infinities have no ratio.
  ratio = select(up == across, select(up == 0, up, 1), ratio);
  Real square = ratio * ratio;
  Real angle = fma(ratio * square, evaluate(kAtan, square), ratio);

  // The angle counts from the nearest axis, forwards or backwards.
  ArrayRef<double> halfPi = x.pick(kHalfPi.single, kHalfPi.twice);
  Real turns = select(isSteep, 1, select(hasTopBit(toBits(x)), x.like(2), 0));
  angle = flipSign(select(isSteep, -angle, angle), toBits(x));
  return copySign(fma(turns, halfPi[0], fma(turns, halfPi[1], angle)), y);
}

Mask isHugeQuotient(Real x, Real y) {
  return !((abs(x) / abs(y) < x.pick(0x1p22, 0x1p51)) &
           (abs(y) < std::numeric_limits<double>::infinity()));
}

Real fmod(Real x, Real y) {
  Real size = abs(x), period = abs(y);
  Real count = size / period + getShifter(x) - getShifter(x);
  Real rest = x.unit->hasFma
                  ? fma(-count, period, size)
                  : narrow(fma(-widen(count), widen(period), widen(size)));
  return copySign(select(rest < 0, rest + period, rest), x);
}

} // namespace mlir::lowering::elementary
