#include "graph/Carries.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "support/ControlFlow.h"

namespace mlir::lowering {

/// Assumes that no carry changes, and strikes out those that contradict it.
static BitVector findUnchanging(LoopOp loop) {
  BitVector unchanging(loop.getNumResults(), true);
  auto keepsInit = [&](unsigned carry) {
    Value next = loop.getNext(carry);
    if (auto bound = next.getDefiningOp<BindSizesOp>())
      if (bound.getSource().getParentBlock() == &loop.getBlock())
        next = bound.getSource();
    auto argument = dyn_cast<BlockArgument>(next);
    if (argument && argument.getOwner() == &loop.getBlock() &&
        unchanging.test(argument.getArgNumber()))
      next = loop.getInits()[argument.getArgNumber()];
    return next == loop.getInits()[carry];
  };
  for (BitVector before; before != unchanging;) {
    before = unchanging;
    for (unsigned carry : before.set_bits())
      unchanging[carry] = keepsInit(carry);
  }
  return unchanging;
}

static bool prune(LoopOp loop) {
  BitVector erased = findUnchanging(loop);
  for (auto [carry, init] : llvm::enumerate(loop.getInits())) {
    Value argument = loop.getBlock().getArgument(carry);
    Value result = loop.getResult(carry);
    if (erased.test(carry)) {
      argument.replaceAllUsesWith(init);
      result.replaceAllUsesWith(init);
    }
    erased[carry] = argument.use_empty() && result.use_empty();
  }
  if (erased.any())
    eraseCarries(loop, erased);
  return erased.any();
}

static bool prune(scf::IfOp branch) {
  BitVector erased(branch.getNumResults());
  for (auto [number, result] : llvm::enumerate(branch.getResults())) {
    Value given = branch.thenYield().getOperand(number);
    if (given == branch.elseYield().getOperand(number))
      result.replaceAllUsesWith(given);
    erased[number] = result.use_empty();
  }
  if (erased.none())
    return false;
  branch.thenYield()->eraseOperands(erased);
  branch.elseYield()->eraseOperands(erased);
  IRRewriter(branch).eraseOpResults(branch, erased);
  return true;
}

bool pruneCarries(Operation *root) {
  bool changed = false;
  root->walk([&](Operation *op) {
    if (auto loop = dyn_cast<LoopOp>(op))
      changed |= prune(loop);
    else if (auto branch = dyn_cast<scf::IfOp>(op))
      changed |= prune(branch);
  });
  return changed;
}

} // namespace mlir::lowering
