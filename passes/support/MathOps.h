// How math ops are lowered on every target.

#ifndef LOWERING_SUPPORT_MATHOPS_H
#define LOWERING_SUPPORT_MATHOPS_H

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::lowering {

/// True for a math op that needs no library.
bool isInstruction(Operation *op);

LogicalResult expandIntegerPower(math::IPowIOp op, PatternRewriter &rewriter);

} // namespace mlir::lowering

#endif
