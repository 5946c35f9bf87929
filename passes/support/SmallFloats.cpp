#include "support/SmallFloats.h"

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

/// Converts between f32 and the bits of a small float, in i32 arithmetic. LLVM
/// would call helpers for this that the loading process may not have.
class Converter {
public:
  /// `like` is a scalar or a vector, of the shape of all values.
  Converter(ImplicitLocOpBuilder &b, Value like)
      : b(b), like(like), i32(withElement(like, b.getI32Type())),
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

  Value encode(Value value, Type small) {
    int width = int(small.getIntOrFloatBitWidth()), signBit = 1 << (width - 1);
    Value bits = toBits(value), encoded;
    if (small.isBF16()) {
      Value isNan =
          arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, value, value);
      encoded = dropBits(
          arith::SelectOp::create(b, isNan, number(kHalfNan << 16), bits), 16);
    } else {
      Value magnitude = apply<arith::AndIOp>(bits, 0x7fffffff);
      Value rounded = ifBelow(magnitude, kF32Infinity + 1,
                              round(magnitude, cast<FloatType>(small)),
                              number(small.isF16() ? kHalfNan : signBit - 1));
      Value sign = apply<arith::AndIOp>(apply<arith::ShRUIOp>(bits, 32 - width),
                                        signBit);
      encoded = arith::OrIOp::create(b, rounded, sign);
    }
    return arith::TruncIOp::create(
        b, withElement(like, b.getIntegerType(width)), encoded);
  }

private:
  static constexpr int kExtraFractionBits = 13, kF32FractionBits = 23;
  static constexpr int kF16Infinity = 0x7c00, kF32Infinity = 0x7f800000;
  /// In f16 and in bf16.
  static constexpr int kHalfNan = 0x7fc0;

  static constexpr int bitsOfPower(int exponent) {
    return (127 + exponent) << kF32FractionBits;
  }

  /// A format that has no infinity saturates, as eager's does.
  Value round(Value magnitude, FloatType small) {
    const llvm::fltSemantics &format = small.getFloatSemantics();
    int least = APFloat::semanticsMinExponent(format);
    int extra = kF32FractionBits + 1 - int(APFloat::semanticsPrecision(format));
    // This power's last place is that of the subnormals, so adding it rounds.
    int shifter = bitsOfPower(least + extra);
    Value sum =
        arith::AddFOp::create(b, toFloat(magnitude), toFloat(number(shifter)));
    Value subnormal = apply<arith::SubIOp>(toBits(sum), shifter);
    Value normal = dropBits(
        apply<arith::SubIOp>(magnitude, bitsOfPower(least - 1)), extra);
    APFloat largest = APFloat::semanticsHasInf(format)
                          ? APFloat::getInf(format)
                          : APFloat::getLargest(format);
    int limit = int(largest.bitcastToAPInt().getZExtValue());
    return ifBelow(magnitude, bitsOfPower(least), subnormal,
                   apply<arith::MinUIOp>(normal, limit));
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
  Value like;
  Type i32, f32;
};

} // namespace

Value decodeInIntegers(ImplicitLocOpBuilder &b, Value bits, Type half) {
  return Converter(b, bits).decode(bits, half);
}

Value encodeInIntegers(ImplicitLocOpBuilder &b, Value value, Type half) {
  return Converter(b, value).encode(value, half);
}

/// Both 8-bit formats fit in the upper bits of an f16.
static Value decodeByte(ImplicitLocOpBuilder &b, Value bits, Type small) {
  Type i16 = withElement(bits, b.getI16Type());
  auto number = [&](int64_t value) { return createInteger(b, i16, value); };
  Value wide = arith::ExtSIOp::create(b, i16, bits);
  if (isa<Float8E5M2Type>(small))
    return decodeFloat(b, arith::ShLIOp::create(b, wide, number(8)),
                       b.getF16Type());
  // The exponent's top bit is to be set only for NaN, whose 7 bits are all
  // set. Adding 1 to those flips the copy of the sign that lies there.
  Value moved = arith::ShLIOp::create(b, wide, number(7));
  Value flipped = arith::AndIOp::create(
      b, arith::AddIOp::create(b, moved, number(0x80)), number(0x4000));
  Value value =
      decodeFloat(b, arith::XOrIOp::create(b, moved, flipped), b.getF16Type());
  return arith::MulFOp::create(b, value, createFloat(b, value.getType(), 256));
}

Value decodeFloat(ImplicitLocOpBuilder &b, Value bits, Type small) {
  if (!isHalf(small))
    return decodeByte(b, bits, small);
  Value value = arith::BitcastOp::create(b, withElement(bits, small), bits);
  return arith::ExtFOp::create(b, withElement(bits, b.getF32Type()), value);
}

Value encodeFloat(ImplicitLocOpBuilder &b, Value value, Type small) {
  if (!isHalf(small))
    return Converter(b, value).encode(value, small);
  return arith::BitcastOp::create(
      b, withElement(value, b.getI16Type()),
      arith::TruncFOp::create(b, withElement(value, small), value));
}

Value roundTo(ImplicitLocOpBuilder &b, Value value, Type half) {
  Value narrow = arith::TruncFOp::create(b, withElement(value, half), value);
  return arith::ExtFOp::create(b, value.getType(), narrow);
}

} // namespace mlir::lowering
