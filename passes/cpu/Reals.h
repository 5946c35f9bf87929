// Formulas over f32 and f64, scalars or vectors, written with C++'s operators.
// Nothing here may be fused or reordered later, so every number of lanes gives
// the same bits.

#ifndef LOWERING_CPU_REALS_H
#define LOWERING_CPU_REALS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::lowering {

/// Where a formula is written, and which instructions it may use.
struct Arithmetic {
  ImplicitLocOpBuilder &b;
  bool hasFma, hasLdexp;
};

/// A module without a target has neither.
Arithmetic getArithmetic(ImplicitLocOpBuilder &b, ModuleOp module);

/// A truth value for each lane.
struct Mask {
  Arithmetic *unit;
  Value value;
};

/// A float's bits, as an unsigned integer.
struct Bits {
  Arithmetic *unit;
  Value value;
};

/// A value, or a literal that takes the type of the value that it meets.
class Real {
public:
  Real(double literal) : literal(literal) {}
  Real(Arithmetic *unit, Value value) : unit(unit), value(value) {}

  /// `other`, as a value of this one's type.
  Real like(Real other) const;
  bool isDouble() const;
  /// How many bits follow the point.
  int64_t precision() const { return isDouble() ? 52 : 23; }
  int64_t bias() const { return isDouble() ? 1023 : 127; }

  /// The first for f32, and the second for f64.
  template <typename T> T pick(T single, T twice) const {
    return isDouble() ? twice : single;
  }

  Arithmetic *unit = nullptr;
  Value value;

private:
  double literal = 0;
};

/// A number with more precision than one float has.
struct Pair {
  Real high, low;
};

/// Coefficients for each type, from the highest power down.
struct Fit {
  ArrayRef<double> single, twice;
};

Real operator+(Real x, Real y);
Real operator-(Real x, Real y);
Real operator*(Real x, Real y);
Real operator/(Real x, Real y);
Real operator-(Real x);

/// All are false for NaN.
Mask operator<(Real x, Real y);
Mask operator>(Real x, Real y);
Mask operator==(Real x, Real y);

Mask operator&(Mask x, Mask y);
Mask operator|(Mask x, Mask y);
Mask operator!(Mask x);

Bits operator+(Bits x, Bits y);
Bits operator-(Bits x, Bits y);
Bits operator&(Bits x, Bits y);
Bits operator^(Bits x, Bits y);
Bits operator<<(Bits x, int64_t count);
Bits operator>>(Bits x, int64_t count);

Bits toBits(Real x);
Real toReal(Bits x);
/// The integer `value`, with the type of `like`.
Bits literal(Bits like, int64_t value);

Real widen(Real x);
Real narrow(Real x);
Real abs(Real x);
Real copySign(Real size, Real sign);
/// Negates `x` where the top bit of `sign` is set.
Real flipSign(Real x, Bits sign);
Mask hasTopBit(Bits x);
Real select(Mask condition, Real then, Real otherwise);
/// Both keep NaN.
Real atMost(Real x, double bound);
Real atLeast(Real x, double bound);

/// `x * y + sum`, rounded once if the target can.
Real fma(Real x, Real y, Real sum);
Real evaluate(ArrayRef<double> coefficients, Real x);
Real evaluate(const Fit &fit, Real x);

/// Exact if the exponent of `large` is at least that of `small`, or it is 0.
Pair addExactly(Real large, Real small);
/// Exact unless a factor is huge or the product tiny.
Pair multiplyExactly(Real x, Real y);
Pair operator*(Pair x, Pair y);

/// Adding this to a number of at most half its size rounds that to a whole one,
/// and leaves it in the low bits.
inline double getShifter(Real like) { return like.pick(0x1.8p23, 0x1.8p52); }

/// `usual`, or what `otherwise` writes if any lane is `rare`.
Value branchIfAny(Mask rare, Value usual, function_ref<Value()> otherwise);

/// `usual`, but in the lanes that are `rare` what the scalar form of `op`
/// gives.
Real unlessRare(Mask rare, Real usual, Operation *op);

} // namespace mlir::lowering

#endif
