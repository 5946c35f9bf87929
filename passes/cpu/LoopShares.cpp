#include "cpu/LoopShares.h"

namespace mlir::lowering {

/// Only a row that is shorter than a vector takes shorter ones.
static void visitOverlapping(Code &code, const Span &span, int64_t lanes,
                             Code::Visit visit) {
  Index starts = span.size - (lanes - 1);
  auto inVectors = [&] {
    Span vectors = {code.indices.divide(span.begin, lanes),
                    code.indices.divideCeil(span.end, lanes),
                    code.indices.divideCeil(span.size, lanes)};
    code.loop(vectors, [&](const Index &i) {
      visit(code.indices.pin(code.indices.min(i * lanes, starts - 1), starts) +
            code.indices.getLaneNumber(lanes));
    });
    return Values();
  };
  auto inParts = [&] {
    if (int64_t fewer = countTailLanes(lanes); fewer > 1)
      visitOverlapping(code, Span::whole(span.size), fewer, visit);
    else
      code.loop(span, visit);
    return Values();
  };
  code.branch(code.isWithin(lanes - 1, span.size), {}, inVectors, inParts);
}

/// Runs the loops in `order`. The last span has the lanes, wherever it is.
static void visitTile(const Share &share, ArrayRef<int64_t> order,
                      Indices &point, VisitPoint visit, bool mayRepeat) {
  Code &code = share.code;
  if (order.empty())
    return visit(join(ArrayRef(point).drop_back(),
                      code.indices.delinearize(point.back(), share.merged)));
  size_t dim = order.front();
  const Span &span = share.spans[dim];
  int64_t lanes = dim + 1 == point.size() ? share.schedule.getLanes() : 1;
  auto step = [&](const Index &index) {
    point[dim] = index;
    visitTile(share, order.drop_front(), point, visit, mayRepeat);
  };
  if (mayRepeat && lanes > 1 &&
      code.indices.divide(span.size, lanes) * lanes != span.size &&
      !span.size.getConstant())
    visitOverlapping(code, span, lanes, step);
  else
    code.vectorLoop(span, lanes, step);
}

void Share::visit(VisitPoint visit, bool mayRepeat) const {
  Indices point(spans.size());
  visitTile(*this, getLoopOrder(schedule.getOrder(), int64_t(spans.size())),
            point, visit, mayRepeat);
}

void shareOut(Code &code, ArrayRef<Index> shape, LoopScheduleAttr schedule,
              const Index &scratch,
              function_ref<void(const Share &, const Address &)> task) {
  if (product(shape) == 0)
    return;
  ArrayRef<int64_t> tile = schedule.getTile();
  ArrayRef<Index> merged = shape.drop_front(tile.size() - 1);
  Indices loops = join(shape.take_front(tile.size() - 1), product(merged));
  Indices grid;
  for (auto [size, length] : llvm::zip_equal(loops, tile))
    grid.push_back(length == 0 ? 1 : code.indices.divideCeil(size, length));

  auto runShare = [&](ArrayRef<Index> place, const Address &own) {
    Share share = {code, schedule, {}, merged};
    for (auto [number, size, length] : llvm::zip_equal(place, loops, tile))
      share.spans.push_back(length == 0 ? Span::whole(size)
                            : length == 1
                                ? Span{number, number + 1, size}
                                : code.getChunk(number, length, size));
    task(share, own);
  };
  code.parallel(grid, scratch, runShare, schedule.getOrder());
}

void visitAll(Code &code, ArrayRef<Index> shape, LoopScheduleAttr schedule,
              VisitPoint visit) {
  shareOut(code, shape, schedule, 0, [&](const Share &share, const Address &) {
    share.visit(visit, /*mayRepeat=*/true);
  });
}

} // namespace mlir::lowering
