// A task takes the same part of every window. No two tasks then write the same
// element, and each element gets its updates in order.

#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"
#include "emit/Serial.h"
#include "support/InPlace.h"

namespace mlir::lowering {

/// Each window in as few runs of neighbouring elements as it can be.
static void rememberWindows(Code &code, Elements &elements, ScatterOp op,
                            ScatterWindows &windows) {
  ArrayRef<Index> window = windows.window;
  size_t outer = window.size();
  while (outer > 0 &&
         (outer == window.size() || window[outer] == windows.shape[outer]))
    --outer;
  Index run = product(window.drop_front(outer));
  windows.visitAll([&](ArrayRef<Index>, ArrayRef<Index> start) {
    code.loopNest(window.take_front(outer), {},
                  [&](ArrayRef<Index> index, ValueRange) {
                    Indices first(start);
                    for (auto [position, more] : llvm::zip(first, index))
                      position = position + more;
                    Address place = elements.getResultAddress(op, first);
                    Value offset = code.indices.emit(place.offset);
                    RememberOp::create(code.b, place.buffer, offset,
                                       code.indices.emit(run));
                    return Values();
                  });
  });
}

void emitScatter(Code &code, Elements &elements, ScatterOp op,
                 LoopScheduleAttr schedule) {
  ScatterWindows windows(code, elements, op);
  if (isInPlace(op->getParentOp()))
    rememberWindows(code, elements, op, windows);
  auto task = [&](VisitShare visitShare, const Address &) {
    windows.visitAll([&](ArrayRef<Index> number, ArrayRef<Index> start) {
      visitShare(
          [&](ArrayRef<Index> index) { windows.apply(number, start, index); });
    });
  };
  shareOut(code, windows.window, schedule, 0, task);
}

} // namespace mlir::lowering
