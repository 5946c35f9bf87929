#include "cpu/Emitters.h"

namespace mlir::lowering {

using VisitPoint = function_ref<void(ArrayRef<Index>)>;

static void visitTile(Code &code, ArrayRef<Span> spans, int64_t lanes,
                      ArrayRef<Index> outer, VisitPoint visit) {
  if (spans.empty())
    return visit(outer);
  code.vectorLoop(
      spans.front(), spans.size() == 1 ? lanes : 1, [&](const Index &index) {
        visitTile(code, spans.drop_front(), lanes, join(outer, index), visit);
      });
}

/// Visits every index of `shape`, in tasks and vectors as `schedule` says.
static void visitAll(Code &code, ArrayRef<Index> shape,
                     LoopScheduleAttr schedule, VisitPoint visit) {
  if (product(shape) == 0)
    return;
  ArrayRef<int64_t> tile = schedule.getTile();
  ArrayRef<Index> merged = shape.drop_front(tile.size() - 1);
  Indices loops = join(shape.take_front(tile.size() - 1), product(merged));
  Indices grid;
  for (auto [size, length] : llvm::zip_equal(loops, tile))
    grid.push_back(length == 0 ? 1 : code.indices.divideCeil(size, length));

  code.parallel(grid, 0, [&](ArrayRef<Index> task, const Address &) {
    SmallVector<Span, 4> spans;
    for (auto [number, size, length] : llvm::zip_equal(task, loops, tile))
      spans.push_back(length == 0   ? Span::whole(size)
                      : length == 1 ? Span{number, number + 1, size}
                                    : code.getPiece(number, length, size));
    visitTile(code, spans, schedule.getLanes(), {}, [&](ArrayRef<Index> point) {
      visit(join(point.drop_back(),
                 code.indices.delinearize(point.back(), merged)));
    });
  });
}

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
