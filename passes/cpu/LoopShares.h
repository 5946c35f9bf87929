// Obeys a `#lowering.loops` schedule: divides a loop nest into tasks and lanes.

#ifndef LOWERING_CPU_LOOPSHARES_H
#define LOWERING_CPU_LOOPSHARES_H

#include "dialect/Dialect.h"
#include "emit/Code.h"

namespace mlir::lowering {

using VisitPoint = function_ref<void(ArrayRef<Index>)>;

/// One task's part of the nest.
struct Share {
  Code &code;
  LoopScheduleAttr schedule;
  /// One for each entry of the schedule's tile. The last covers `merged`.
  SmallVector<Span, 4> spans;
  ArrayRef<Index> merged;

  /// If a point `mayRepeat`, a dynamic row ends in a vector that overlaps the
  /// one before.
  void visit(VisitPoint visit, bool mayRepeat = false) const;
};

/// Runs `task` on each share of `shape`, with a buffer of `scratch` floats.
void shareOut(Code &code, ArrayRef<Index> shape, LoopScheduleAttr schedule,
              const Index &scratch,
              function_ref<void(const Share &, const Address &)> task);

/// Visits every index of `shape`, and some of them twice.
void visitAll(Code &code, ArrayRef<Index> shape, LoopScheduleAttr schedule,
              VisitPoint visit);

} // namespace mlir::lowering

#endif
