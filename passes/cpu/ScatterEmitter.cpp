// A task takes the same part of every window. No two tasks then write the same
// element, and each element gets its updates in order.

#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"
#include "emit/Serial.h"

namespace mlir::lowering {

void emitScatter(Code &code, Elements &elements, ScatterOp op,
                 LoopScheduleAttr schedule) {
  ScatterWindows windows(code, elements, op);
  auto task = [&](VisitShare visitShare, const Address &) {
    windows.visitAll([&](ArrayRef<Index> number, ArrayRef<Index> start) {
      visitShare(
          [&](ArrayRef<Index> index) { windows.apply(number, start, index); });
    });
  };
  shareOut(code, windows.window, schedule, 0, task);
}

} // namespace mlir::lowering
