#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"
#include "emit/Shuffles.h"
#include "support/Kernels.h"
#include "support/Sizes.h"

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

/// A map in `root`'s kernel that has its shape and the hint `lowering.repeats`.
static linalg::GenericOp findRepeating(Elements &elements, Operation *root) {
  if (isRoot(root))
    return {};
  for (auto map : root->getBlock()->getOps<linalg::GenericOp>())
    if (map->hasAttr(LoweringDialect::RepeatsAttrHelper::getNameStr()) &&
        elements.getShape(map.getResult(0)) ==
            elements.getShape(root->getResult(0)))
      return map;
  return {};
}

/// Loads the inputs that are the same along the hint's dimension ahead of its
/// loop. LLVM then moves all that follows from them out of the loop.
static void emitRepeating(Code &code, Elements &elements, Operation *root,
                          linalg::GenericOp map, LoopScheduleAttr schedule) {
  Indices shape = elements.getShape(root->getResult(0));
  int64_t dim = map->getAttrOfType<IntegerAttr>(
                       LoweringDialect::RepeatsAttrHelper::getNameStr())
                    .getInt();
  Index repeats = std::exchange(shape[dim], 1);
  visitAll(code, shape, schedule, [&](ArrayRef<Index> index) {
    elements.evaluateAt(map, map.getRegionInputArgs(), index);
    code.loop(Span::whole(repeats), [&](const Index &i) {
      Indices point(index);
      point[dim] = i;
      elements.store(root, point);
    });
  });
}

/// Computes each column of the result in lanes, and stores them in turns.
static void emitInterleaved(Code &code, Elements &elements, ConcatOp op,
                            LoopScheduleAttr schedule) {
  Indices shape = elements.getShape(op);
  int64_t width = op.getType().getShape().back();
  shape.pop_back();
  visitAll(code, shape, schedule, [&](ArrayRef<Index> row) {
    int64_t lanes = countLanes(row);
    Values columns;
    for (Value piece : op.getInputs())
      for (int64_t i = 0; i < typeOf(piece).getShape().back(); ++i)
        columns.push_back(
            spread(code.b, elements.get(piece, join(row, Index(i))), lanes));
    Address to = elements.getResultAddress(op, join(row, Index(0)));
    auto regular = to.offset.getFirstAndStep();
    if (lanes == 1 || !regular || regular->second != width) {
      for (auto [i, column] : llvm::enumerate(columns))
        code.store(column, to + int64_t(i));
      return;
    }
    columns.resize(llvm::PowerOf2Ceil(width), columns.back());
    Value all = concatenate(code.b, columns);
    code.store(
        pickLanes(code.b, all, all, lanes * width,
                  [&](int64_t i) { return i % width * lanes + i / width; }),
        {to.buffer,
         regular->first + code.indices.getLaneNumber(lanes * width)});
  });
}

void emitLoops(Code &code, Elements &elements, Operation *root,
               LoopScheduleAttr schedule) {
  elements.reductionLanes = schedule.getReductionLanes();
  if (schedule.getRows() > 1)
    return emitInGroups(code, elements, cast<linalg::GenericOp>(root),
                        schedule);
  if (linalg::GenericOp map = findRepeating(elements, root))
    return emitRepeating(code, elements, root, map, schedule);
  auto concat = dyn_cast<ConcatOp>(root);
  if (!concat)
    return visitAll(
        code, elements.getShape(root->getResult(0)), schedule,
        [&](ArrayRef<Index> index) { elements.store(root, index); });

  if (interleavesPieces(root) &&
      int64_t(schedule.getTile().size()) < concat.getType().getRank())
    return emitInterleaved(code, elements, concat, schedule);
  // Each input is computed straight into its part of the result.
  for (const auto &piece : elements.placePieces(concat))
    visitAll(code, elements.getShape(piece.first), schedule,
             [&](ArrayRef<Index> index) {
               elements.store(root, shift(index, piece.second),
                              elements.get(piece.first, index));
             });
}

} // namespace mlir::lowering
