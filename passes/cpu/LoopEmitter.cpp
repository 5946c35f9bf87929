#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"

namespace mlir::lowering {

/// The last group overlaps the one before, so that all have as many rows.
static void emitInGroups(Code &code, Elements &elements, linalg::GenericOp root,
                         LoopScheduleAttr schedule) {
  Indices shape = elements.getShape(root.getResult(0));
  int64_t dim = schedule.getTile().size() - 2, rows = schedule.getRows();
  Index starts = shape[dim] - (rows - 1);
  Index isShort = code.isAtMost(shape[dim], rows - 1);
  Indices few = shape;
  few[dim] = code.compute<arith::MulIOp>(shape[dim], isShort);
  visitAll(code, few, schedule,
           [&](ArrayRef<Index> index) { elements.store(root, index); });

  shape[dim] = code.compute<arith::MulIOp>(
      code.indices.divideCeil(shape[dim], rows), 1 - isShort);
  visitAll(code, shape, schedule, [&](ArrayRef<Index> index) {
    Index first = code.indices.pin(
        code.indices.min(index[dim] * rows, starts - 1), starts);
    SmallVector<Indices, 0> group(rows, Indices(index));
    for (auto [row, member] : llvm::enumerate(group))
      member[dim] = first + int64_t(row);
    elements.reduceTogether(root, group);
    for (const Indices &member : group)
      elements.store(root, member);
  });
}

void emitLoops(Code &code, Elements &elements, Operation *root,
               LoopScheduleAttr schedule) {
  elements.reductionLanes = schedule.getReductionLanes();
  if (schedule.getRows() > 1)
    return emitInGroups(code, elements, cast<linalg::GenericOp>(root),
                        schedule);
  auto concat = dyn_cast<ConcatOp>(root);
  if (!concat)
    return visitAll(
        code, elements.getShape(root->getResult(0)), schedule,
        [&](ArrayRef<Index> index) { elements.store(root, index); });

  // Each input is computed straight into its part of the result.
  for (const auto &piece : elements.placePieces(concat))
    visitAll(code, elements.getShape(piece.first), schedule,
             [&](ArrayRef<Index> index) {
               elements.store(root, shift(index, piece.second),
                              elements.get(piece.first, index));
             });
}

} // namespace mlir::lowering
