// 16-bit and 8-bit floats, which are stored as integers of their width.

#ifndef LOWERING_SUPPORT_SMALLFLOATS_H
#define LOWERING_SUPPORT_SMALLFLOATS_H

#include "mlir/IR/Builders.h"

namespace mlir::lowering {

inline bool isHalf(Type type) { return type.isF16() || type.isBF16(); }

inline bool isSmallFloat(Type type) {
  return isHalf(type) || isa<Float8E4M3FNType, Float8E5M2Type>(type);
}

/// The type of `like`, a scalar or not, with other elements.
Type withElement(Value like, Type element);

/// The type of the factors of a matmul, a convolution or attention, if they are
/// 16-bit floats for a GPU.
Type getHalf(Operation *product);

/// From the bits of a `small` float to f32, and back. Both take vectors too,
/// and leave it to the target to convert f16 and bf16.
Value decodeFloat(ImplicitLocOpBuilder &b, Value bits, Type small);
Value encodeFloat(ImplicitLocOpBuilder &b, Value value, Type small);

/// The f32 `value`, a scalar or a vector, rounded to `half` and widened again.
Value roundTo(ImplicitLocOpBuilder &b, Value value, Type half);

/// Decoding and encoding f16 and bf16, on a target that has no instruction for
/// it.
Value decodeInIntegers(ImplicitLocOpBuilder &b, Value bits, Type half);
Value encodeInIntegers(ImplicitLocOpBuilder &b, Value value, Type half);

} // namespace mlir::lowering

#endif
