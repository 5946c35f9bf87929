// Floats as signed integers in the same order, from the NaNs with a sign bit
// through -0 and 0 to those without.

#ifndef LOWERING_SUPPORT_ORDEREDBITS_H
#define LOWERING_SUPPORT_ORDEREDBITS_H

#include "mlir/IR/TypeUtilities.h"
#include "support/Builders.h"

namespace mlir::lowering {

/// From a float's bits to its place in that order, and back.
inline Value flipNegatives(ImplicitLocOpBuilder &b, Value bits) {
  Type type = bits.getType();
  int64_t width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  Value signs =
      arith::ShRSIOp::create(b, bits, createInteger(b, type, width - 1));
  return arith::XOrIOp::create(
      b, bits, arith::ShRUIOp::create(b, signs, createInteger(b, type, 1)));
}

inline Value createLargestInteger(ImplicitLocOpBuilder &b, Type type) {
  int64_t width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  return createInteger(b, type, llvm::maxIntN(width));
}

} // namespace mlir::lowering

#endif
