// `gelu(x)` is `x` times a distribution function. The binary logarithm of that
// function's tail is close to a polynomial in `|x|`, which takes neither the
// division nor the cases of `erf`.

#include "graph/Gelu.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

/// Beyond this, the tail is less than 1e-9 and counts as zero.
constexpr double kFarthest = 6;

// Minimax fits, from the highest power down. The first two minimise the error
// of the tail times `max(|x|, 1)`, which is 7e-8.
constexpr double kErfTail[] = {
    6.46703728e-6,  -3.61812465e-5, -4.79474684e-4, 7.47756074e-3,
    -5.27529466e-2, -0.459136258,   -1.15111166,    -1};
constexpr double kTanhTail[] = {-5.64805473e-6, 5.09507631e-5,
                                -2.29578679e-7, -1.08679073e-3,
                                1.35218971e-3,  6.33733002e-3,
                                -5.08361959e-2, -0.459362205,
                                -1.15109437,    -1};
/// `2^r` for `|r| <= 0.5`, with a relative error of 9e-8.
constexpr double kPowerOfTwo[] = {1.32647288e-3, 9.67151318e-3, 5.55073374e-2,
                                  0.240222421,   0.693146978,   1};

/// Estrin's scheme. Horner's would leave wide cores waiting on one long chain.
static Value createShallowPolynomial(ImplicitLocOpBuilder &b, Value x,
                                     ArrayRef<double> coefficients) {
  SmallVector<Value> terms;
  for (double coefficient : llvm::reverse(coefficients))
    terms.push_back(createFloat(b, x.getType(), coefficient));
  for (size_t step = 1; step < terms.size(); step *= 2) {
    if (step > 1)
      x = arith::MulFOp::create(b, x, x);
    for (size_t low = 0; low + step < terms.size(); low += 2 * step)
      terms[low] = createMultiplyAdd(b, terms[low + step], x, terms[low]);
  }
  return terms.front();
}

/// For exponents whose power is a normal number. That spares the clamps, the
/// two-step reduction and the two-step scaling of `exp` in cpu/LowerMath.cpp.
static Value createPowerOfTwo(ImplicitLocOpBuilder &b, Value exponent) {
  // Adding this rounds to a whole number, and leaves it in the low bits.
  Value shifter = createFloat(b, b.getF32Type(), 0x1.8p23);
  Value shifted = arith::AddFOp::create(b, exponent, shifter);
  Value whole = arith::SubFOp::create(b, shifted, shifter);
  Value power = createShallowPolynomial(
      b, arith::SubFOp::create(b, exponent, whole), kPowerOfTwo);
  auto toBits = [&](Value x) -> Value {
    return arith::BitcastOp::create(b, b.getI32Type(), x);
  };
  Value scale = arith::ShLIOp::create(b, toBits(shifted),
                                      arith::ConstantIntOp::create(b, 23, 32));
  return arith::BitcastOp::create(
      b, b.getF32Type(), arith::AddIOp::create(b, toBits(power), scale));
}

Value createGelu(ImplicitLocOpBuilder &b, Value x, bool useTanh) {
  auto number = [&](double value) {
    return createFloat(b, x.getType(), value);
  };
  auto isBelow = [&](Value value, double bound) -> Value {
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, value,
                                 number(bound));
  };
  Value distance = math::AbsFOp::create(b, x);
  Value tail = createPowerOfTwo(
      b, createShallowPolynomial(
             b, distance, useTanh ? ArrayRef(kTanhTail) : ArrayRef(kErfTail)));
  tail =
      arith::SelectOp::create(b, isBelow(distance, kFarthest), tail, number(0));
  Value share = arith::SelectOp::create(
      b, isBelow(x, 0), tail, arith::SubFOp::create(b, number(1), tail));
  return arith::MulFOp::create(b, x, share);
}

} // namespace mlir::lowering
