// How a tensor lies in memory: flat and row-major, with a byte for a boolean.

#ifndef LOWERING_CPU_BUFFERS_H
#define LOWERING_CPU_BUFFERS_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::lowering {

inline MemRefType getBufferType(Type tensorOrElement) {
  Type element = getElementTypeOrSelf(tensorOrElement);
  if (element.isInteger(1))
    element = IntegerType::get(element.getContext(), 8);
  return MemRefType::get({ShapedType::kDynamic}, element);
}

inline int64_t getElementBytes(Type tensor) {
  Type element = getBufferType(tensor).getElementType();
  return element.isIndex() ? 8 : element.getIntOrFloatBitWidth() / 8;
}

} // namespace mlir::lowering

#endif
