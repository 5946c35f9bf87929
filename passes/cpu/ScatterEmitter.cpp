// A task takes the same part of every window. No two tasks then write the same
// element, and each element gets its updates in order.

#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"
#include "emit/Serial.h"
#include "support/InPlace.h"

namespace mlir::lowering {

static void remember(Code &code, const Address &first, const Index &count) {
  Value offset = code.indices.emit(first.offset);
  RememberOp::create(code.b, first.buffer, offset, code.indices.emit(count));
}

/// Each window in as few runs of neighbouring elements as it can be, unless
/// the whole target costs less.
static void rememberWindows(Code &code, Elements &elements, ScatterOp op,
                            ScatterWindows &windows) {
  constexpr int64_t kElementsWorthOneRun = 64;
  ArrayRef<Index> window = windows.window;
  size_t outer = window.size();
  while (outer > 0 &&
         (outer == window.size() || window[outer] == windows.shape[outer]))
    --outer;
  Index run = product(window.drop_front(outer)), all = product(windows.shape);
  Index runs = product(windows.batch) * product(window.take_front(outer));

  auto rememberRuns = [&](ArrayRef<Index>, ArrayRef<Index> start) {
    code.loopNest(window.take_front(outer), {},
                  [&](ArrayRef<Index> index, ValueRange) {
                    Indices first(start);
                    for (auto [position, more] : llvm::zip(first, index))
                      position = position + more;
                    remember(code, elements.getResultAddress(op, first), run);
                    return Values();
                  });
  };
  code.branch(
      code.isWithin(runs * (run + kElementsWorthOneRun), all), {},
      [&] {
        windows.visitAll(rememberRuns);
        return Values();
      },
      [&] {
        Indices origin(window.size());
        remember(code, elements.getResultAddress(op, origin), all);
        return Values();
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
