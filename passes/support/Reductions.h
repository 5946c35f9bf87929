// Which reductions may combine their terms in another order.

#ifndef LOWERING_SUPPORT_REDUCTIONS_H
#define LOWERING_SUPPORT_REDUCTIONS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::lowering {

/// The term and the kind of a body of the form `accumulator = op(accumulator,
/// term)`, whose terms can be combined in any order.
std::optional<std::pair<Value, arith::AtomicRMWKind>>
matchTerm(linalg::GenericOp op);

/// True if two partial results of `op` can be combined: it has a term, or it
/// reduces several tensors together as StableHLO does, such as for an argmax.
bool canCombineParts(linalg::GenericOp op);

} // namespace mlir::lowering

#endif
