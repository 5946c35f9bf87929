#include "cpu/LoopShares.h"

namespace mlir::lowering {

/// Runs the loops in `order`. The last of `spans` has the lanes, wherever it
/// is.
static void visitTile(Code &code, ArrayRef<Span> spans, int64_t lanes,
                      ArrayRef<int64_t> order, Indices &point,
                      VisitPoint visit) {
  if (order.empty())
    return visit(point);
  size_t dim = order.front();
  code.vectorLoop(
      spans[dim], dim + 1 == spans.size() ? lanes : 1, [&](const Index &index) {
        point[dim] = index;
        visitTile(code, spans, lanes, order.drop_front(), point, visit);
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

  SmallVector<int64_t> order =
      getLoopOrder(schedule.getOrder(), int64_t(tile.size()));
  auto runShare = [&](ArrayRef<Index> place, const Address &own) {
    SmallVector<Span, 4> spans;
    for (auto [number, size, length] : llvm::zip_equal(place, loops, tile))
      spans.push_back(length == 0   ? Span::whole(size)
                      : length == 1 ? Span{number, number + 1, size}
                                    : code.getChunk(number, length, size));
    auto visitShare = [&](VisitPoint visit) {
      Indices current(spans.size());
      visitTile(code, spans, schedule.getLanes(), order, current,
                [&](ArrayRef<Index> point) {
                  visit(join(point.drop_back(),
                             code.indices.delinearize(point.back(), merged)));
                });
    };
    task(visitShare, own);
  };
  code.parallel(grid, scratch, runShare, schedule.getOrder());
}

void visitAll(Code &code, ArrayRef<Index> shape, LoopScheduleAttr schedule,
              VisitPoint visit) {
  shareOut(code, shape, schedule, 0,
           [&](VisitShare visitShare, const Address &) { visitShare(visit); });
}

} // namespace mlir::lowering
