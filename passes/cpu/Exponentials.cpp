// Exponentials, logarithms and powers.

#include "cpu/Coefficients.h"
#include "cpu/Elementary.h"
#include "emit/Lanes.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::lowering::elementary {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// Its head times any exponent is exact.
static ArrayRef<double> getLn2(Real like) {
  return like.pick(kLn2.single, kLn2.twice);
}

//===----------------------------------------------------------------------===//
// Exponentials
//===----------------------------------------------------------------------===//

namespace {
/// `n * ln(2) + rest`, where `|rest| <= ln(2) / 2`.
struct Octaves {
  /// With `isBinary`, of `x * ln(2)`.
  explicit Octaves(Real x, bool isBinary = false)
      : shifter(getShifter(x) + double(2 * x.bias())),
        shifted(fma(x, isBinary ? 1 : llvm::numbers::log2e, shifter)),
        n(shifted - shifter), head(fma(n, isBinary ? -1 : -getLn2(x)[0], x)),
        rest(isBinary ? head * llvm::numbers::ln2
                      : fma(n, -getLn2(x)[1], head)) {}

  Real exponentiate() const {
    return scale(fma(rest, fma(rest, evaluate(kExp, rest), 1), 1));
  }

  /// `2^(n + more)`, if that is a normal number.
  Real getPower(int64_t more = 0) const {
    Bits bits = toBits(shifted);
    return toReal((bits + literal(bits, more - n.bias())) << n.precision());
  }

  /// `x * 2^n`
  Real scale(Real x) const {
    Bits bits = toBits(shifted);
    if (x.unit->hasLdexp && !x.isDouble() && countLanes(x.value) >= 4) {
      ImplicitLocOpBuilder &b = x.unit->b;
      Bits exponent = bits - toBits(x.like(shifter));
      auto call = LLVM::CallIntrinsicOp::create(
          b, x.value.getType(), b.getStringAttr("llvm.ldexp"),
          ValueRange{x.value, exponent.value});
      return {x.unit, call.getResult(0)};
    }
    // In two halves, since the power itself may be subnormal or infinite. The
    // shifter has brought a bias for each.
    Bits half = bits >> 1;
    x = x * toReal(half << x.precision());
    return x * toReal((bits - half) << x.precision());
  }

  double shifter;
  /// `head` is `rest` but for a small part, and exact.
  Real shifted, n, head, rest;
};
} // namespace

/// `compute(x)`, which gets no argument far beyond where `exp` is finite. Where
/// that vanishes, it is not computed: underflow is slow on x86.
static Real withinRangeOfExp(Real x, function_ref<Real(Real)> compute,
                             double unit = 1) {
  Mask vanishes = x < x.pick(-104., -746.) * unit;
  Real bounded = atMost(select(vanishes, 0, x), x.pick(89., 710.) * unit);
  return select(vanishes, 0, compute(bounded));
}

Real exp(Real x) {
  return withinRangeOfExp(x, [](Real x) { return Octaves(x).exponentiate(); });
}

Real exp2(Real x) {
  return withinRangeOfExp(
      x, [](Real x) { return Octaves(x, /*isBinary=*/true).exponentiate(); },
      llvm::numbers::log2e);
}

static Real expm1OfSmall(Real r) { return fma(r * r, evaluate(kExpm1, r), r); }

/// Beyond this, `exp(-x)` is lost beside 1.
constexpr double kFlat = 40;

Real expm1(Real x) {
  Octaves parts(atLeast(atMost(x, x.pick(89., 710.)), -kFlat));
  // The whole power may overflow where the result does not.
  Real half = parts.getPower(-1);
  Real result = fma(half, expm1OfSmall(parts.rest), half - 0.5) * 2;
  return select(abs(x) < 0x1p-60, x, result);
}

Real tanh(Real x) {
  Octaves parts(atMost(abs(x) * 2, kFlat));
  Real power = parts.getPower();
  Real excess = fma(power, expm1OfSmall(parts.rest), power - 1);
  return copySign(excess / (excess + 2), x);
}

//===----------------------------------------------------------------------===//
// Logarithms
//===----------------------------------------------------------------------===//

namespace {
/// `2^exponent * (1 + f)`, where `1 + f` is within a factor of `sqrt(2)` of 1.
struct Binade {
  Real exponent, f;
};
} // namespace

static Binade splitNormal(Real x) {
  Bits start = toBits(x.like(llvm::numbers::inv_sqrt2));
  Bits moved = toBits(x) + (toBits(x.like(1)) - start);
  Bits fraction = moved & literal(moved, (int64_t(1) << x.precision()) - 1);
  // AVX2 converts no 64-bit integer.
  Real shifted =
      toReal((moved >> x.precision()) + toBits(x.like(getShifter(x))));
  return {shifted - (getShifter(x) + double(x.bias())),
          toReal(fraction + start) - 1};
}

static Binade split(Real x) {
  Mask isSubnormal = x < x.pick(0x1p-126, 0x1p-1022);
  Binade parts = splitNormal(select(isSubnormal, x * 0x1p64, x));
  return {parts.exponent - select(isSubnormal, x.like(64), 0), parts.f};
}

/// The logarithm of `x`, given that for the positive and finite numbers.
static Real withEndsOfLog(Real x, Real usual) {
  Real others = select(x == 0, -kInfinity, select(x < 0, kNaN, x));
  return select((x > 0) & (x < kInfinity), usual, others);
}

/// `log(1 + f) - f`. With `s = f / (2 + f)`, that logarithm is `2 atanh(s)`.
static Real getCurvature(Real f) {
  Real s = f / (f + 2), square = s * s, half = f * f * 0.5;
  return fma(s, fma(square, evaluate(kLog, square), half), -half);
}

static Real assemble(Binade x, Real curvature) {
  ArrayRef<double> ln2 = getLn2(x.f);
  return fma(x.exponent, ln2[0], x.f + fma(x.exponent, ln2[1], curvature));
}

Real log(Real x) {
  Binade parts = split(x);
  return withEndsOfLog(x, assemble(parts, getCurvature(parts.f)));
}

Real log1p(Real x) {
  Real sum = x + 1;
  Real lost = (x - (sum - 1)) / sum;
  Binade parts = splitNormal(sum);
  Real result = assemble(parts, getCurvature(parts.f) + lost);
  return select(x == 0, x, withEndsOfLog(sum, result));
}

Real logOver(Real x, double divisor) {
  Binade parts = split(x);
  ArrayRef<double> ln2 = getLn2(x);
  Pair sum = addExactly(parts.exponent * ln2[0], parts.f);
  sum.low = sum.low + fma(parts.exponent, ln2[1], getCurvature(parts.f));
  double head = float(1 / divisor);
  Pair product = sum * Pair{head, 1 / divisor - head};
  return withEndsOfLog(x, product.high + product.low);
}

//===----------------------------------------------------------------------===//
// Powers
//===----------------------------------------------------------------------===//

/// An exponential magnifies the error of its argument, so powers need a
/// logarithm with 12 more bits than an f64 has.
static Pair logAsPair(Real x) {
  Binade parts = split(x);
  Pair divisor = addExactly(2, parts.f);
  Real inverse = 1 / divisor.high, quotient = parts.f * inverse;
  Pair back = multiplyExactly(quotient, divisor.high);
  Real missing = fma(-quotient, divisor.low, parts.f - back.high - back.low);
  Pair s = {quotient, missing * inverse};

  Pair square = s * s;
  Pair factor = addExactly(
      kTwoThirds[0],
      fma(square.high, evaluate(kLongLog, square.high), kTwoThirds[1]));
  Pair odd = square * s * factor;
  Pair linear = addExactly(parts.exponent * kLn2.twice[0], s.high * 2);
  Pair sum = addExactly(linear.high, odd.high);
  Real low = fma(parts.exponent, kLn2.twice[1], fma(s.low, 2, odd.low));
  sum = addExactly(sum.high, low + linear.low + sum.low);
  return {withEndsOfLog(x, sum.high), sum.low};
}

static Real expOfPair(Pair x) {
  // Out of range, the low part may be NaN.
  Real low = select(abs(x.high) < 1000, x.low, 0);
  return withinRangeOfExp(x.high, [&](Real high) {
    Octaves parts(high);
    Real tail = fma(parts.n, -kLn2.twice[1], low), r = parts.head + tail;
    Pair sum = addExactly(1, parts.head);
    return parts.scale(sum.high +
                       fma(r * r, evaluate(kExpm1, r), sum.low + tail));
  });
}

/// `size^y` for an f32 `size` and an f64 `y`.
static Real powOfSingle(Real size, Real y) {
  Binade parts = split(size);
  Real f = widen(parts.f), s = f / (f + 2);
  Real logarithm = fma(s, evaluate(kShortLog2, s * s),
                       widen(withEndsOfLog(size, parts.exponent)));
  Real exponent = atLeast(atMost(y * logarithm, 200), -200);
  double shifter = getShifter(y) + double(y.bias());
  Real shifted = exponent + shifter;
  Real power = evaluate(kShortExp2, exponent - (shifted - shifter));
  return narrow(power * toReal(toBits(shifted) << y.precision()));
}

static Mask isWhole(Real size) {
  double shifter = size.pick(0x1p23, 0x1p52);
  return (size + shifter - shifter == size) | (size > shifter);
}

Real pow(Real x, Real y) {
  Real size = abs(x), order = abs(y);
  Real power = size;
  if (x.isDouble()) {
    // Beyond this bound only 0, 1 and infinity remain, and no step overflows.
    Real bounded = atLeast(atMost(y, 0x1p70), -0x1p70);
    power = expOfPair(logAsPair(size) * Pair{bounded, 0});
  } else {
    power = powOfSingle(size, widen(y));
  }
  power = select((size == 1) & (order == kInfinity), 1, power);
  Mask isInteger = isWhole(order);
  power = select(isInteger & !isWhole(order * 0.5), copySign(power, x), power);
  power = select((x < 0) & (size < kInfinity) & !isInteger, kNaN, power);
  return select((x == 1) | (y == 0), 1, power);
}

Real cbrt(Real x) {
  Pair third = {kTwoThirds[0] / 2, kTwoThirds[1] / 2};
  return copySign(x.isDouble() ? expOfPair(logAsPair(abs(x)) * third)
                               : powOfSingle(abs(x), widen(x).like(third.high)),
                  x);
}

} // namespace mlir::lowering::elementary
