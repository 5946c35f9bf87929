// A task takes the same part of every window. No two tasks then write the same
// element, and each element gets its updates in order. If the starts ascend,
// tasks also take stretches of the windows, which end where a start changes.

#include "cpu/Emitters.h"

#include "cpu/LoopShares.h"
#include "emit/Buffers.h"
#include "emit/Serial.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "support/Builders.h"
#include "support/InPlace.h"
#include "support/Kernels.h"

namespace mlir::lowering {

static void remember(Code &code, const Address &first, const Index &count) {
  Value offset = code.indices.emit(first.offset);
  RememberOp::create(code.b, first.buffer, offset, code.indices.emit(count));
}

/// Each window in as few runs of neighbouring elements as it can be, unless
/// the whole target costs less.
static void rememberWindows(Code &code, Elements &elements, ScatterOp op,
                            ScatterWindows &windows) {
  constexpr int64_t kElementsWorthOneRun = 64;
  ArrayRef<Index> window = windows.window;
  size_t outer = window.size();
  while (outer > 0 &&
         (outer == window.size() || window[outer] == windows.shape[outer]))
    --outer;
  Index run = product(window.drop_front(outer)), all = product(windows.shape);
  Index runs = product(windows.batch) * product(window.take_front(outer));

  auto rememberRuns = [&](ArrayRef<Index>, ArrayRef<Index> start) {
    code.loopNest(window.take_front(outer), {},
                  [&](ArrayRef<Index> index, ValueRange) {
                    Indices first(start);
                    for (auto [position, more] : llvm::zip(first, index))
                      position = position + more;
                    remember(code, elements.getResultAddress(op, first), run);
                    return Values();
                  });
  };
  code.branch(
      code.isWithin(runs * (run + kElementsWorthOneRun), all), {},
      [&] {
        windows.visitAll(rememberRuns);
        return Values();
      },
      [&] {
        Indices origin(window.size());
        remember(code, elements.getResultAddress(op, origin), all);
        return Values();
      });
}

/// Bisects for the first window from `number` on whose start along `dim` is not
/// that of the one before it.
static Index findRun(Code &code, ScatterWindows &windows, int64_t dim,
                     const Index &number) {
  ImplicitLocOpBuilder &b = code.b;
  Index count = windows.batch[dim];
  auto readStart = [&](const Index &window) {
    Indices index(windows.batch.size());
    index[dim] = code.indices.pin(window, count);
    return windows.readEntry(index, dim);
  };
  auto search = [&]() -> Values {
    Value before = readStart(number - 1);
    Index steps = code.countBits(code.fromIndex(count, b.getI64Type()));
    auto step = [&](const Index &done, ValueRange found) -> Values {
      Index next =
          code.indices.min(code.indices.get(found[0]) +
                               code.compute<arith::ShLIOp>(1, steps - 1 - done),
                           count);
      Value isSame = arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                           readStart(next - 1), before);
      return {arith::SelectOp::create(b, isSame, code.indices.emit(next),
                                      found[0])};
    };
    return code.loop(Span::whole(steps), code.indices.emit(number), step);
  };
  return code.indices.getSize(
      code.branch(code.isWithin(0, number), b.getIndexType(), search,
                  [&]() -> Values { return {code.indices.emit(0)}; })[0]);
}

/// Gathered rows are too far apart for the chip to foresee. This asks for those
/// of a later window, by writing its loads, of which only the addresses stay.
static void prefetchUpdates(Code &code, Elements &elements, ScatterOp op,
                            const Share &share, const Index &number) {
  constexpr int64_t kWindowsAhead = 8, kLineBytes = 64;
  Indices shape = elements.getShape(op.getUpdates());
  Index later = code.indices.pin(
      code.indices.min(number + kWindowsAhead, shape[0] - 1), shape[0]);
  share.visit([&](ArrayRef<Index> index) {
    Block *block = code.b.getInsertionBlock();
    size_t before = block->getOperations().size();
    elements.get(op.getUpdates(),
                 join(later, index.take_back(shape.size() - 1)));
    SmallVector<vector::LoadOp> loads;
    for (Operation &written : llvm::drop_begin(*block, before))
      written.walk([&](vector::LoadOp load) { loads.push_back(load); });
    for (vector::LoadOp load : loads) {
      OpBuilder::InsertionGuard guard(code.b);
      code.b.setInsertionPoint(load);
      Index first = code.indices.get(load.getIndices().front());
      int64_t perLine = kLineBytes / getElementBytes(load.getMemRefType());
      for (int64_t i = 0; i < countLanes(load.getResult()); i += perLine)
        memref::PrefetchOp::create(code.b, load.getBase(),
                                   code.indices.emit(first + i),
                                   /*isWrite=*/false, /*localityHint=*/3,
                                   /*isDataCache=*/true);
    }
  });
}

static bool gathersRows(ScatterOp op) {
  return op.getBatchRank() == 1 && estimateElements(getLoopShape(op)) > 1 &&
         llvm::any_of(*op->getBlock(), [](Operation &other) {
           return hasLabel(&other, "gather");
         });
}

void emitScatter(Code &code, Elements &elements, ScatterOp op,
                 LoopScheduleAttr schedule) {
  ScatterWindows windows(code, elements, op);
  if (isInPlace(op->getParentOp()))
    rememberWindows(code, elements, op, windows);
  std::optional<int64_t> shared = getSharedWindows(op);
  auto task = [&](Share share, const Address &) {
    if (shared) {
      Span own = std::exchange(share.spans.front(), Span::whole(1));
      windows.keepOnly(*shared,
                       {findRun(code, windows, *shared, own.begin),
                        findRun(code, windows, *shared, own.end), own.size});
    }
    windows.visitAll([&](ArrayRef<Index> number, ArrayRef<Index> start) {
      if (gathersRows(op))
        prefetchUpdates(code, elements, op, share, number.front());
      share.visit([&](ArrayRef<Index> index) {
        windows.apply(number, start, index.take_back(start.size()));
      });
    });
  };
  if (!shared)
    return shareOut(code, windows.window, schedule, 0, task);
  // Without any window, there is no start to read.
  Index count = code.compute<arith::MulIOp>(
      windows.batch[*shared], 1 - code.isAtMost(product(windows.batch), 0));
  shareOut(code, join(count, windows.window), schedule, 0, task);
}

} // namespace mlir::lowering
