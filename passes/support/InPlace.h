// The marks that `reuse-arguments` leaves.

#ifndef LOWERING_SUPPORT_INPLACE_H
#define LOWERING_SUPPORT_INPLACE_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// True for a call that overwrites an argument of `main`, and for its callee.
inline bool isInPlace(Operation *op) {
  return op->hasAttr(LoweringDialect::InPlaceAttrHelper::getNameStr());
}

/// The positions of the operands that may stay in an argument of `main`.
inline ArrayRef<int64_t> getPassedOn(Operation *terminator) {
  auto positions = terminator->getAttrOfType<DenseI64ArrayAttr>(
      LoweringDialect::PassesOnAttrHelper::getNameStr());
  return positions ? positions.asArrayRef() : ArrayRef<int64_t>();
}

} // namespace mlir::lowering

#endif
