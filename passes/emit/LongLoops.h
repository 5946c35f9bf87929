// Loops inside a task that may run for so long that they must poll whether the
// call has been interrupted. Between tasks, the runtime does that.

#ifndef LOWERING_EMIT_LONGLOOPS_H
#define LOWERING_EMIT_LONGLOOPS_H

#include "emit/Code.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::lowering {

/// On an `scf.for`: how many iterations it takes from one poll to the next.
constexpr StringLiteral kPollAttr = "lowering.poll";

/// Marks the loop that is being written, unless the `steps` of the whole nest
/// are known to be few.
inline void pollIfLong(Code &code, const Index &steps,
                       int64_t iterationsPerPoll = 4096) {
  constexpr int64_t kMostSteps = 65536;
  if (code.isForGpu || steps.getConstant().value_or(INT64_MAX) <= kMostSteps)
    return;
  Region *here = code.b.getInsertionBlock()->getParent();
  if (auto loop = here->getParentOfType<scf::ForOp>())
    loop->setAttr(kPollAttr, code.b.getI64IntegerAttr(iterationsPerPoll));
}

} // namespace mlir::lowering

#endif
