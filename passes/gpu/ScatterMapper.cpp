// Each element of the result gets its updates in order, as on a CPU. So every
// thread looks at every window's start, and there are no atomics.

#include "gpu/Mappers.h"

#include "emit/Serial.h"
#include "gpu/ThreadBlock.h"
#include "support/Kernels.h"

namespace mlir::lowering {

/// One block takes one window at a time.
static void mapOverlapping(Code &code, ScatterWindows &windows,
                           ThreadScheduleAttr schedule) {
  int64_t threads = schedule.getThreads(), lanes = schedule.getLanes();
  Index iterations =
      code.indices.divideCeil(product(windows.window), threads * lanes);
  ThreadBlock::launch(
      code, Index(1), threads, [&](ThreadBlock &block, ArrayRef<Index>) {
        windows.visitAll([&](ArrayRef<Index> number, ArrayRef<Index> start) {
          code.loop(Span::whole(iterations), [&](const Index &iteration) {
            block.visitShare(iteration, windows.window, lanes,
                             [&](ArrayRef<Index> index) {
                               windows.apply(number, start, index);
                             });
          });
          block.barrier();
        });
      });
}

/// Which thread of a group applies the windows at `start`.
static Index findOwner(Code &code, const ScatterWindows &windows, ScatterOp op,
                       ArrayRef<Index> start, int64_t groupSize) {
  Index key;
  for (int64_t dim : op.getDims())
    key = key * windows.shape[dim] + start[dim];
  return code.indices.get(code.b.createOrFold<arith::AndIOp>(
      code.indices.emit(key), code.indices.emit(groupSize - 1)));
}

void mapScatter(Code &code, Elements &elements, ScatterOp op,
                ThreadScheduleAttr schedule) {
  ScatterWindows windows(code, elements, op);
  if (product(windows.window) == 0)
    return;
  if (needsOneTask(op))
    return mapOverlapping(code, windows, schedule);
  int64_t groupSize = schedule.getTeam();
  auto inThread = [&](ArrayRef<Index> place) {
    Index member = code.indices.pin(place.front(), groupSize);
    windows.visitAll([&](ArrayRef<Index> number, ArrayRef<Index> start) {
      Guard(code)
          .within(findOwner(code, windows, op, start, groupSize) - member, 1)
          .run([&] { windows.apply(number, start, place.drop_front()); });
    });
  };
  ThreadBlock::launchOver(code, join(Index(groupSize), windows.window),
                          schedule.getThreads(), schedule.getLanes(), inThread);
}

} // namespace mlir::lowering
