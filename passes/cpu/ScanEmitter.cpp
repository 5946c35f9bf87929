#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"

namespace mlir::lowering {

void emitScan(Code &code, Elements &elements, ScanOp op,
              LoopScheduleAttr schedule) {
  Indices rows = elements.getShape(op);
  Index length = std::exchange(rows[op.getAxis()], 1);
  visitAll(code, rows, schedule, [&](ArrayRef<Index> row) {
    int64_t lanes = countLanes(row);
    auto step = [&](const Index &position, ValueRange before) -> Values {
      Indices index(row);
      index[op.getAxis()] = position;
      Value element = elements.get(op.getSource(), index);
      Value total = elements.apply(op.getBody(), {before[0], element});
      elements.store(op, index, total);
      return {spread(code.b, total, lanes)};
    };
    code.loop(Span::whole(length),
              spread(code.b, elements.getScalar(op.getInit()), lanes), step);
  });
}

} // namespace mlir::lowering
