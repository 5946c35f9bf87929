#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"
#include "emit/Serial.h"

namespace mlir::lowering {

void emitScan(Code &code, Elements &elements, ScanOp op,
              LoopScheduleAttr schedule) {
  Indices rows = elements.getShape(op);
  rows[op.getAxis()] = 1;
  visitAll(code, rows, schedule,
           [&](ArrayRef<Index> row) { scanRow(code, elements, op, row); });
}

} // namespace mlir::lowering
