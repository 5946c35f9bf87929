#include "gpu/Mappers.h"

#include "emit/Serial.h"
#include "gpu/ThreadGroup.h"

namespace mlir::lowering {

/// A warp takes a stretch of the row at a time, and doubles the reach of each
/// thread's total with every shuffle.
static void scanInWarp(Code &code, Elements &elements, ScanOp op,
                       const Index &member, ArrayRef<Index> row,
                       const Guard &isReal) {
  ImplicitLocOpBuilder &b = code.b;
  Index length = elements.getShape(op)[op.getAxis()];
  auto step = [&](const Index &stretch, ValueRange before) {
    Index position = stretch * kWarpSize + member;
    Indices index(row);
    index[op.getAxis()] =
        code.indices.pin(code.indices.min(position, length - 1), length);
    Value total = elements.get(op.getSource(), index);
    for (int64_t reach = 1; reach < kWarpSize; reach *= 2) {
      Value earlier = shuffle(b, total, gpu::ShuffleMode::UP, reach)[0];
      total =
          Guard(code)
              .within(member, reach)
              .select(total, elements.apply(op.getBody(), {earlier, total}));
    }
    total = elements.apply(op.getBody(), {before[0], total});
    isReal.within(position, length).run([&] {
      elements.store(op, index, total);
    });
    return shuffle(b, total, gpu::ShuffleMode::IDX, kWarpSize - 1);
  };
  code.loop(Span::whole(code.indices.divideCeil(length, kWarpSize)),
            elements.getScalar(op.getInit()), step);
}

void mapScan(Code &code, Elements &elements, ScanOp op,
             ThreadScheduleAttr schedule) {
  Indices rows = elements.getShape(op);
  rows[op.getAxis()] = 1;
  if (schedule.getTeam() == 1)
    return ThreadBlock::launchOver(
        code, rows, schedule.getThreads(), schedule.getLanes(),
        [&](ArrayRef<Index> row) { scanRow(code, elements, op, row); });
  launchGroups(code, rows, schedule,
               [&](ThreadBlock &, ThreadGroup &group, ArrayRef<Index> row,
                   const Index &, const Guard &isReal) {
                 scanInWarp(code, elements, op, group.member, row, isReal);
               });
}

} // namespace mlir::lowering
