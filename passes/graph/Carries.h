#ifndef LOWERING_GRAPH_CARRIES_H
#define LOWERING_GRAPH_CARRIES_H

#include "mlir/IR/Operation.h"

namespace mlir::lowering {

/// Drops what the loops and branches in `root` pass on for nothing: values that
/// are always the same, and unused ones. Returns whether there were any.
bool pruneCarries(Operation *root);

} // namespace mlir::lowering

#endif
