// Integer ops for which vector units have no instruction.

#ifndef LOWERING_CPU_INTEGERMATH_H
#define LOWERING_CPU_INTEGERMATH_H

#include "cpu/Reals.h"

namespace mlir::lowering {

/// A quotient or a remainder of vectors, by a division of floats. Null if LLVM
/// does better.
Value expandDivision(Operation *op, Arithmetic &unit);

/// A conversion of vectors of floats to i64, or a truncation of one, through
/// i32 if the values allow. Null for any other.
Value expandWideConversion(Operation *op, Arithmetic &unit);

} // namespace mlir::lowering

#endif
