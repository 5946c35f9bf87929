// What one run of a kernel costs, as a profile reports it.

#ifndef LOWERING_ABI_COSTS_H
#define LOWERING_ABI_COSTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::lowering {

// A count is a sum of terms. A term is a number, followed by the positions of
// the kernel's arguments that it is multiplied by.

/// Operations on floats. A multiply-add is two, and any other function one.
ArrayAttr countFlops(func::FuncOp kernel);

/// The least traffic: each element that is read or written, once.
ArrayAttr countBytes(func::FuncOp kernel);

/// True if a run seldom reads much of this argument of a kernel.
bool isSeldomRead(Value argument);

} // namespace mlir::lowering

#endif
