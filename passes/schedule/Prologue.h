#ifndef LOWERING_SCHEDULE_PROLOGUE_H
#define LOWERING_SCHEDULE_PROLOGUE_H

#include "mlir/IR/IRMapping.h"
#include "support/Kernels.h"
#include "support/Sizes.h"

namespace mlir::lowering {

/// Makes kernels that run ahead of one, from values of its body. That body is
/// repeated outside, where its sizes can be used. What is left of it is dead.
class Prologue {
public:
  /// `b` inserts just before `kernel`.
  Prologue(ImplicitLocOpBuilder &b, KernelOp kernel)
      : b(b), kernel(kernel), before(kernel->getPrevNode()) {
    for (Operation &op : kernel.getBody().front().without_terminator())
      b.clone(op, copies);
  }

  Value getOutside(Value inner) { return copies.lookupOrDefault(inner); }

  /// The result of a new kernel that computes `tensor`.
  Value store(Value tensor, StringRef label) {
    auto belongs = [&](Operation *op) {
      bool isNew = op->getBlock() == kernel->getBlock() &&
                   (!before || before->isBeforeInBlock(op));
      return isLiteral(op) || (isNew && isTensor(op->getResult(0)));
    };
    return createKernel(b, tensor, belongs, label).getResult(0);
  }

private:
  ImplicitLocOpBuilder &b;
  KernelOp kernel;
  Operation *before;
  IRMapping copies;
};

} // namespace mlir::lowering

#endif
