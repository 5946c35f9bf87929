// Reading and computing the sizes of tensors.

#ifndef LOWERING_SUPPORT_SIZES_H
#define LOWERING_SUPPORT_SIZES_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::lowering {

using Size = OpFoldResult;
using Sizes = SmallVector<Size>;

inline RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

inline bool isTensor(Value value) {
  return isa<RankedTensorType>(value.getType());
}

/// The dynamic sizes of `tensor`, if the op that defines it states them. After
/// `resolve-sizes`, only the sources of `bind_sizes` lack them.
std::optional<ValueRange> getStatedSizes(Value tensor);

/// All the sizes of a tensor that states its dynamic ones.
Sizes getStatedShape(Value tensor);

/// The sizes of `tensor`. Creates `tensor.dim` for those that are not stated.
Sizes getSizes(ImplicitLocOpBuilder &b, Value tensor);

/// The type with the given sizes, dynamic exactly where a size is a value.
RankedTensorType getTensorType(ArrayRef<Size> sizes, Type elementType);

/// Those of `sizes` that `type` leaves dynamic.
SmallVector<Value> getDynamicSizes(ImplicitLocOpBuilder &b, ShapedType type,
                                   ArrayRef<Size> sizes);

Value toValue(ImplicitLocOpBuilder &b, Size size);
SmallVector<Value> toValues(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes);

Size add(ImplicitLocOpBuilder &b, Size lhs, Size rhs);
Size add(ImplicitLocOpBuilder &b, Size lhs, int64_t rhs);
Size multiply(ImplicitLocOpBuilder &b, Size lhs, Size rhs);
Size multiply(ImplicitLocOpBuilder &b, Size lhs, int64_t rhs);
Size product(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes);

/// Rounds up. `size` must not be negative.
Size divideCeil(ImplicitLocOpBuilder &b, Size size, int64_t divisor);

/// The number of elements, guessing a typical value for each dynamic size.
/// Only for decisions that affect speed or memory, never results.
int64_t estimateElements(ArrayRef<int64_t> shape);

} // namespace mlir::lowering

#endif
