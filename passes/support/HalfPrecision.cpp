#include "support/HalfPrecision.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "support/Builders.h"

namespace mlir::lowering {

Type withElement(Value like, Type element) {
  auto shaped = dyn_cast<ShapedType>(like.getType());
  return shaped ? shaped.clone(element) : element;
}

Type getHalf(Operation *product) {
  auto half = product->getAttrOfType<TypeAttr>(
      LoweringDialect::HalfAttrHelper::getNameStr());
  return half ? half.getValue() : Type();
}

namespace {

/// Converts between f32 and the bits of a 16-bit float, in i32 arithmetic. LLVM
/// would call helpers for this that the loading process may not have.
class Converter {
public:
  /// `like` is a scalar or a vector, of the shape of all values.
  Converter(ImplicitLocOpBuilder &b, Value like)
      : b(b), i16(withElement(like, b.getI16Type())),
        i32(withElement(like, b.getI32Type())),
        f32(withElement(like, b.getF32Type())) {}

  Value decode(Value stored, Type half) {
    Value bits = arith::ExtUIOp::create(b, i32, stored);
    if (half.isBF16())
      return toFloat(apply<arith::ShLIOp>(bits, 16));
    Value magnitude = apply<arith::AndIOp>(bits, 0x7fff);
    Value moved = apply<arith::ShLIOp>(magnitude, kExtraFractionBits);
    // Multiplying corrects the exponent's bias, and normalises subnormals.
    Value finite = toBits(
        arith::MulFOp::create(b, toFloat(moved), createFloat(b, f32, 0x1p112)));
    Value value = ifBelow(magnitude, kF16Infinity, finite,
                          apply<arith::OrIOp>(moved, kF32Infinity));
    Value sign = apply<arith::ShLIOp>(apply<arith::AndIOp>(bits, 0x8000), 16);
    return toFloat(arith::OrIOp::create(b, value, sign));
  }

  Value encode(Value value, Type half) {
    Value bits = toBits(value);
    Value magnitude = apply<arith::AndIOp>(bits, 0x7fffffff);
    Value rounded =
        half.isBF16() ? dropBits(magnitude, 16) : roundToF16(magnitude);
    rounded = ifBelow(magnitude, kF32Infinity + 1, rounded, number(kNan));
    Value sign = apply<arith::AndIOp>(apply<arith::ShRUIOp>(bits, 16), 0x8000);
    return arith::TruncIOp::create(b, i16,
                                   arith::OrIOp::create(b, rounded, sign));
  }

private:
  static constexpr int kExtraFractionBits = 13;
  static constexpr int kF16Infinity = 0x7c00, kF32Infinity = 0x7f800000;
  /// In both formats.
  static constexpr int kNan = 0x7fc0;

  static constexpr int bitsOfPower(int exponent) {
    return (127 + exponent) << 23;
  }

  Value roundToF16(Value magnitude) {
    // The last place of 0.5 is that of f16's subnormals, so adding it rounds.
    Value sum =
        arith::AddFOp::create(b, toFloat(magnitude), createFloat(b, f32, 0.5));
    Value subnormal = apply<arith::SubIOp>(toBits(sum), bitsOfPower(-1));
    Value normal = dropBits(apply<arith::SubIOp>(magnitude, bitsOfPower(-15)),
                            kExtraFractionBits);
    return ifBelow(magnitude, bitsOfPower(-14), subnormal,
                   apply<arith::MinUIOp>(normal, kF16Infinity));
  }

  /// Shifts right, rounding to the nearest and on a tie to even.
  Value dropBits(Value bits, int count) {
    Value isOdd = apply<arith::AndIOp>(apply<arith::ShRUIOp>(bits, count), 1);
    Value raised = apply<arith::AddIOp>(bits, (1 << (count - 1)) - 1);
    return apply<arith::ShRUIOp>(arith::AddIOp::create(b, raised, isOdd),
                                 count);
  }

  Value ifBelow(Value bits, int limit, Value then, Value otherwise) {
    Value isBelow = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, bits,
                                          number(limit));
    return arith::SelectOp::create(b, isBelow, then, otherwise);
  }

  template <typename Op> Value apply(Value lhs, int rhs) {
    return Op::create(b, lhs, number(rhs));
  }

  Value number(int value) {
    return createScalarOrSplatConstant(b, b.getLoc(), i32, int64_t{value});
  }
  Value toBits(Value x) { return arith::BitcastOp::create(b, i32, x); }
  Value toFloat(Value x) { return arith::BitcastOp::create(b, f32, x); }

  ImplicitLocOpBuilder &b;
  Type i16, i32, f32;
};

} // namespace

Value decodeHalf(ImplicitLocOpBuilder &b, Value bits, Type half,
                 HalfConversion how) {
  if (how == HalfConversion::Integers)
    return Converter(b, bits).decode(bits, half);
  Value value = arith::BitcastOp::create(b, withElement(bits, half), bits);
  return arith::ExtFOp::create(b, withElement(bits, b.getF32Type()), value);
}

Value encodeHalf(ImplicitLocOpBuilder &b, Value value, Type half,
                 HalfConversion how) {
  if (how == HalfConversion::Integers)
    return Converter(b, value).encode(value, half);
  return arith::BitcastOp::create(
      b, withElement(value, b.getI16Type()),
      arith::TruncFOp::create(b, withElement(value, half), value));
}

} // namespace mlir::lowering
