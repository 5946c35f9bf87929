// How a tensor lies in memory: flat and row-major, with a byte for a boolean.

#ifndef LOWERING_EMIT_BUFFERS_H
#define LOWERING_EMIT_BUFFERS_H

#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TypeUtilities.h"
#include "support/Sizes.h"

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

/// The product of `sizes`. If one is negative or the product overflows, it is
/// a count that no allocation can meet, and never a smaller one.
Size countElements(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes);

/// The first `count` elements of `buffer`.
Value takeElements(ImplicitLocOpBuilder &b, Value buffer, Size count);

void copyElements(ImplicitLocOpBuilder &b, Value from, Value to, Size count);

/// A read-only buffer that holds `literal`, as a new global in `symbols`.
Value createLiteralBuffer(ImplicitLocOpBuilder &b, DenseElementsAttr literal,
                          SymbolTable &symbols);

/// A buffer that outlives the iterations of a loop, and grows when it must.
class Cell {
public:
  /// An empty cell on the stack. `b` must be outside of all loops.
  Cell(ImplicitLocOpBuilder &b, MemRefType type);

  /// The buffer, with room for `count` elements. One that is too small is
  /// replaced by one at least twice as large, with the same `kept` first ones.
  Value reserve(ImplicitLocOpBuilder &b, Size count, Size kept = {}) const;

  void swap(ImplicitLocOpBuilder &b, const Cell &other) const;

private:
  Value buffer, capacity;
};

} // namespace mlir::lowering

#endif
