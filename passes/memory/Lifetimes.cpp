#include "memory/Lifetimes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "support/ControlFlow.h"
#include "support/InPlace.h"
#include "support/Sizes.h"

namespace mlir::lowering {

bool isScalarWork(Operation *op) {
  if (isa<arith::ConstantOp, tensor::DimOp>(op))
    return true;
  return !isa<CallOp>(op) && !isControlFlow(op) &&
         !op->hasTrait<OpTrait::IsTerminator>() &&
         llvm::none_of(op->getOperands(), isTensor);
}

Lifetimes::Lifetimes(Block &body) {
  DenseMap<Block *, int64_t> lengths;
  for (Operation *op : getGraphOps(body)) {
    steps[op] = lengths[op->getBlock()]++;
    readySteps[op] = isScalarWork(op)
                         ? getReadyStep(op->getOperands(), op->getBlock())
                         : steps[op];
    for (Value tensor : llvm::concat<Value>(ValueRange(op->getOperands()),
                                            ValueRange(op->getResults())))
      if (isTensor(tensor) && !isa<ReshapeOp, BindSizesOp, tensor::DimOp>(op))
        recordUse(getUnderlying(tensor), op);
  }

  for (Operation *op : getGraphOps(body)) {
    if (isa<scf::YieldOp>(op))
      for (int64_t i : getPassedOn(op))
        owners[op->getParentOp()->getResult(i)] = getOwner(op->getOperand(i));
    auto call = dyn_cast<CallOp>(op);
    if (!call || !call.getInit() ||
        !(isInPlace(call) || canOverwriteInit(call)))
      continue;
    Value result = call.getResult(0), owner = getOwner(call.getInit());
    owners[result] = owner;
    lastSteps[owner] = getLastStep(result);
  }
}

/// A use inside control flow lasts as long as that does.
void Lifetimes::recordUse(Value tensor, Operation *user) {
  lastSteps[tensor] =
      getStep(tensor.getParentBlock()->findAncestorOpInBlock(*user));
}

bool Lifetimes::canOverwriteInit(CallOp call) const {
  Value init = getUnderlying(call.getInit()), owner = getOwner(init);
  bool isCarried = isa<BlockArgument>(owner) &&
                   isa<LoopOp>(owner.getParentBlock()->getParentOp());
  bool isComputed =
      owner.getDefiningOp() && !isScalarWork(owner.getDefiningOp());
  return init.getParentBlock() == call->getBlock() &&
         getLastStep(init) == getStep(call) &&
         (isCarried || (isComputed && !call.getGrows())) &&
         llvm::none_of(call.getInputs(), [&](Value input) {
           return getUnderlying(input) == init;
         });
}

Value Lifetimes::getOwner(Value tensor) const {
  tensor = getUnderlying(tensor);
  return owners.lookup_or(tensor, tensor);
}

int64_t Lifetimes::getReadyStep(ValueRange scalars, Block *block) const {
  int64_t step = kAtOnce;
  for (Value scalar : scalars)
    if (Operation *op = scalar.getDefiningOp(); op && op->getBlock() == block)
      step = std::max(step, readySteps.lookup(op));
  return step;
}

} // namespace mlir::lowering
