#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"

namespace mlir::lowering {

void emitLoops(Code &code, Elements &elements, Operation *root,
               LoopScheduleAttr schedule) {
  elements.reductionLanes = schedule.getReductionLanes();
  auto concat = dyn_cast<ConcatOp>(root);
  if (!concat)
    return visitAll(
        code, elements.getShape(root->getResult(0)), schedule,
        [&](ArrayRef<Index> index) { elements.store(root, index); });

  // Each piece is computed straight into its part of the result.
  Index start;
  for (Value piece : concat.getPieces()) {
    Indices shape = elements.getShape(piece);
    visitAll(code, shape, schedule, [&](ArrayRef<Index> index) {
      Indices placed(index);
      placed[concat.getAxis()] = placed[concat.getAxis()] + start;
      elements.store(root, placed, elements.get(piece, index));
    });
    start = start + shape[concat.getAxis()];
  }
}

} // namespace mlir::lowering
