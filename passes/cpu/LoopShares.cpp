#include "cpu/LoopShares.h"

namespace mlir::lowering {

static void visitTile(Code &code, ArrayRef<Span> spans, int64_t lanes,
                      ArrayRef<Index> outer, VisitPoint visit) {
  if (spans.empty())
    return visit(outer);
  code.vectorLoop(
      spans.front(), spans.size() == 1 ? lanes : 1, [&](const Index &index) {
        visitTile(code, spans.drop_front(), lanes, join(outer, index), visit);
      });
}

void shareOut(Code &code, ArrayRef<Index> shape, LoopScheduleAttr schedule,
              const Index &scratch,
              function_ref<void(VisitShare, const Address &)> task) {
  if (product(shape) == 0)
    return;
  ArrayRef<int64_t> tile = schedule.getTile();
  ArrayRef<Index> merged = shape.drop_front(tile.size() - 1);
  Indices loops = join(shape.take_front(tile.size() - 1), product(merged));
  Indices grid;
  for (auto [size, length] : llvm::zip_equal(loops, tile))
    grid.push_back(length == 0 ? 1 : code.indices.divideCeil(size, length));

  code.parallel(grid, scratch, [&](ArrayRef<Index> place, const Address &own) {
    SmallVector<Span, 4> spans;
    for (auto [number, size, length] : llvm::zip_equal(place, loops, tile))
      spans.push_back(length == 0   ? Span::whole(size)
                      : length == 1 ? Span{number, number + 1, size}
                                    : code.getPiece(number, length, size));
    auto visitShare = [&](VisitPoint visit) {
      visitTile(code, spans, schedule.getLanes(), {},
                [&](ArrayRef<Index> point) {
                  visit(join(point.drop_back(),
                             code.indices.delinearize(point.back(), merged)));
                });
    };
    task(visitShare, own);
  });
}

void visitAll(Code &code, ArrayRef<Index> shape, LoopScheduleAttr schedule,
              VisitPoint visit) {
  shareOut(code, shape, schedule, 0,
           [&](VisitShare visitShare, const Address &) { visitShare(visit); });
}

} // namespace mlir::lowering
