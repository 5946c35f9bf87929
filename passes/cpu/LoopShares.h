// Obeys a `#lowering.loops` schedule: divides a loop nest into tasks and lanes.

#ifndef LOWERING_CPU_LOOPSHARES_H
#define LOWERING_CPU_LOOPSHARES_H

#include "dialect/Dialect.h"
#include "emit/Code.h"

namespace mlir::lowering {

using VisitPoint = function_ref<void(ArrayRef<Index>)>;

/// Emits the loops over one task's share of the nest.
using VisitShare = function_ref<void(VisitPoint)>;

/// Runs `task` on each share of `shape`, with a buffer of `scratch` floats.
void shareOut(Code &code, ArrayRef<Index> shape, LoopScheduleAttr schedule,
              const Index &scratch,
              function_ref<void(VisitShare, const Address &)> task);

/// Visits every index of `shape`.
void visitAll(Code &code, ArrayRef<Index> shape, LoopScheduleAttr schedule,
              VisitPoint visit);

} // namespace mlir::lowering

#endif
