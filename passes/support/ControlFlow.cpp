#include "support/ControlFlow.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::lowering {

bool isControlFlow(Operation *op) {
  return isa<LoopOp, scf::IfOp, scf::WhileOp>(op);
}

static void collectOps(Block &block, SmallVector<Operation *> &ops) {
  for (Operation &op : block) {
    ops.push_back(&op);
    if (isControlFlow(&op))
      for (Region &region : op.getRegions())
        for (Block &nested : region)
          collectOps(nested, ops);
  }
}

SmallVector<Operation *> getGraphOps(Block &block) {
  SmallVector<Operation *> ops;
  collectOps(block, ops);
  return ops;
}

Value getUnderlying(Value tensor) {
  while (isa_and_present<ReshapeOp, BindSizesOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

LoopOp eraseCarries(LoopOp loop, const BitVector &erased) {
  BitVector yielded = erased;
  yielded.push_back(false);
  loop.getYield()->eraseOperands(yielded);
  loop.getBlock().eraseArguments(erased);
  for (unsigned carry : llvm::reverse(llvm::seq(erased.size())))
    if (erased.test(carry))
      loop.getInitsMutable().erase(carry);
  return cast<LoopOp>(IRRewriter(loop).eraseOpResults(loop, erased));
}

} // namespace mlir::lowering
