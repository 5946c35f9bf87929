// What the phases agree on about loops and branches.

#ifndef LOWERING_SUPPORT_CONTROLFLOW_H
#define LOWERING_SUPPORT_CONTROLFLOW_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// True for an op whose regions hold more of the graph, and not scalar code.
bool isControlFlow(Operation *op);

/// The ops of `block` and of the control flow in it, each before its users.
SmallVector<Operation *> getGraphOps(Block &block);

template <typename Op> SmallVector<Op> getGraphOps(Block &block) {
  SmallVector<Op> found;
  for (Operation *op : getGraphOps(block))
    if (auto wanted = dyn_cast<Op>(op))
      found.push_back(wanted);
  return found;
}

/// The tensor that `tensor` only reshapes or names the sizes of.
Value getUnderlying(Value tensor);

/// Makes `loop` carry only those values that `erased` leaves out. Nothing may
/// use the others.
LoopOp eraseCarries(LoopOp loop, const BitVector &erased);

} // namespace mlir::lowering

#endif
