// f16 and bf16, which are stored as i16.

#ifndef LOWERING_SUPPORT_HALFPRECISION_H
#define LOWERING_SUPPORT_HALFPRECISION_H

#include "mlir/IR/Builders.h"

namespace mlir::lowering {

inline bool isHalf(Type type) { return type.isF16() || type.isBF16(); }

/// The type of `like`, a scalar or not, with other elements.
Type withElement(Value like, Type element);

/// The type of the factors of a matmul, a convolution or attention, if they are
/// 16-bit floats.
Type getHalf(Operation *product);

enum class HalfConversion : uint8_t { Integers, Native };

/// From the bits of a `half` to f32, and back. Both take vectors too.
Value decodeHalf(ImplicitLocOpBuilder &b, Value bits, Type half,
                 HalfConversion how);
Value encodeHalf(ImplicitLocOpBuilder &b, Value value, Type half,
                 HalfConversion how);

} // namespace mlir::lowering

#endif
