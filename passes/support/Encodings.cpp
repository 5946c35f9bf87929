#include "support/Encodings.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

int64_t countBits(Encoding encoding) {
  if (encoding == Encoding::S4)
    return 4;
  return encoding == Encoding::F16 || encoding == Encoding::BF16 ? 16 : 8;
}

std::optional<Encoding> getEncoding(Type type) {
  for (Encoding encoding :
       {Encoding::F16, Encoding::BF16, Encoding::E4M3, Encoding::E5M2})
    if (type == getFloatType(type.getContext(), encoding))
      return encoding;
  return std::nullopt;
}

Type getFloatType(MLIRContext *context, Encoding encoding) {
  switch (encoding) {
  case Encoding::F16:
    return Float16Type::get(context);
  case Encoding::BF16:
    return BFloat16Type::get(context);
  case Encoding::E4M3:
    return Float8E4M3FNType::get(context);
  case Encoding::E5M2:
    return Float8E5M2Type::get(context);
  default:
    return {};
  }
}

Value widenElements(ImplicitLocOpBuilder &b, Value stored, Encoding encoding,
                    Type element) {
  if (Type small = getFloatType(b.getContext(), encoding))
    return decodeFloat(b, stored, small);
  Type type = withElement(stored, element);
  if (type == stored.getType())
    return stored;
  bool isUnsigned = encoding == Encoding::U8;
  if (isa<FloatType>(element))
    return isUnsigned ? Value(arith::UIToFPOp::create(b, type, stored))
                      : Value(arith::SIToFPOp::create(b, type, stored));
  return isUnsigned ? Value(arith::ExtUIOp::create(b, type, stored))
                    : Value(arith::ExtSIOp::create(b, type, stored));
}

std::optional<int64_t> getLiteralZero(Value zero) {
  APInt value(64, 0);
  if (zero && !matchPattern(zero, m_ConstantInt(&value)))
    return std::nullopt;
  return value.getSExtValue();
}

} // namespace mlir::lowering
