#include "cpu/Tile.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "support/Builders.h"

namespace mlir::lowering {

/// One long chain of additions would lose its small terms to rounding, so a
/// deep product is summed in runs of about this many terms.
constexpr int64_t kRun = 256;

Values Tile::start() {
  Type type = withLanes(code.b.getF32Type(), schedule.getLanes());
  return Values(rows * schedule.getVectors(), createFloat(code.b, type, 0));
}

Values Tile::step(ValueRange sums, ArrayRef<Address> lhs, const Address &panel,
                  const Index &k) {
  int64_t lanes = schedule.getLanes();
  Index lane = code.indices.getLaneNumber(lanes);
  Values weights, next;
  for (int64_t first = 0; first < columns; first += lanes)
    weights.push_back(code.load(panel + (k * columns + first + lane)));
  for (const Address &row : lhs) {
    Value x = spread(code.b, code.load(row + k), lanes);
    for (Value weight : weights)
      next.push_back(
          vector::FMAOp::create(code.b, x, weight, sums[next.size()]));
  }
  return next;
}

void Tile::prefetchAfter(const Address &panel, const Index &depth,
                         const Index &nth) {
  panelStart = panel.offset;
  prefetchStart =
      panel.offset + depth * (nth * schedule.getPrefetch() + columns);
}

void Tile::prefetch(const Address &panel, const Index &k) {
  constexpr int64_t kLineFloats = 16;
  constexpr uint32_t kIntoLevel2 = 2;
  if (!prefetchStart)
    return;
  int64_t perStep = schedule.getPrefetch();
  Index done = code.indices.divide(panel.offset - panelStart, columns) + k;
  for (int64_t i = 0; i < perStep * schedule.getUnroll(); i += kLineFloats)
    memref::PrefetchOp::create(
        code.b, panel.buffer,
        code.indices.emit(*prefetchStart + done * perStep + i),
        /*isWrite=*/false, kIntoLevel2, /*isDataCache=*/true);
}

/// Runs of equal length where the depth allows it, as their loop is then fixed.
static int64_t chooseRunLength(std::optional<int64_t> depth) {
  for (int64_t length = kRun; depth && length >= kRun / 2; length -= 16)
    if (*depth % length == 0)
      return length;
  return kRun;
}

Values Tile::multiply(ArrayRef<Address> lhs, const Address &panel,
                      const Index &depth) {
  if (depth.getConstant().value_or(2 * kRun) < 2 * kRun)
    return accumulateRun(start(), lhs, panel, depth);
  return accumulate(start(), lhs, panel, depth);
}

Values Tile::accumulate(ValueRange sums, ArrayRef<Address> lhs,
                        const Address &panel, const Index &depth) {
  if (depth.getConstant().value_or(kRun) < kRun)
    return accumulateRun(sums, lhs, panel, depth);
  int64_t length = chooseRunLength(depth.getConstant());
  spill(sums, scratch, columns);
  code.loop(
      Span::whole(code.indices.divideCeil(depth, length)),
      [&](const Index &number) {
        Span run = code.getChunk(number, length, depth);
        SmallVector<Address> rows;
        for (const Address &row : lhs)
          rows.push_back(row + run.begin);
        Values terms =
            accumulateRun(start(), rows, panel + run.begin * columns,
                          code.indices.pin(run.end - run.begin, length + 1));
        // Or LLVM keeps the totals in registers, and spills the run's sums for
        // them.
        LLVM::FenceOp::create(code.b, LLVM::AtomicOrdering::seq_cst,
                              "singlethread");
        for (auto [i, term] : llvm::enumerate(terms)) {
          Address total = locate(int64_t(i), scratch, columns);
          code.store(arith::AddFOp::create(code.b, code.load(total), term),
                     total);
        }
      });
  Values totals;
  for (int64_t i = 0; i < int64_t(sums.size()); ++i)
    totals.push_back(code.load(locate(i, scratch, columns)));
  return totals;
}

Values Tile::accumulateRun(ValueRange sums, ArrayRef<Address> lhs,
                           const Address &panel, const Index &depth) {
  int64_t unroll = schedule.getUnroll();
  auto steps = [&](ValueRange sums, const Index &first, int64_t count) {
    Values next = sums;
    for (int64_t i = 0; i < count; ++i)
      next = step(next, lhs, panel, first + i);
    return next;
  };
  Index rounds = code.indices.divide(depth, unroll);
  Values partial = code.loop(Span::whole(rounds), sums,
                             [&](const Index &i, ValueRange sums) {
                               prefetch(panel, i * unroll);
                               return steps(sums, i * unroll, unroll);
                             });
  Index done = rounds * unroll;
  if (std::optional<int64_t> rest = (depth - done).getConstant())
    return steps(partial, done, *rest);
  return code.loop(
      {done, depth, depth}, partial,
      [&](const Index &k, ValueRange sums) { return steps(sums, k, 1); });
}

/// Where accumulator number `i` belongs in a matrix that starts at `first`.
Address Tile::locate(int64_t i, const Address &first, const Index &rowStride) {
  int64_t lanes = schedule.getLanes(), vectors = schedule.getVectors();
  return first + (rowStride * (i / vectors) + i % vectors * lanes +
                  code.indices.getLaneNumber(lanes));
}

void Tile::spill(ValueRange sums, const Address &to, const Index &rowStride) {
  for (auto [i, sum] : llvm::enumerate(sums))
    code.store(sum, locate(int64_t(i), to, rowStride));
}

Index Tile::getRow(const Index &tile, int64_t row, const Index &height) {
  Index wanted = tile * rows + row;
  Index clamped = row == 0 ? wanted : code.indices.min(wanted, height - 1);
  return clamped == wanted ? wanted : code.indices.pin(clamped, height);
}

void Tile::drain(
    ValueRange sums, const Index &tile, const Index &panel, const Index &height,
    const Index &width,
    function_ref<void(const Index &, const Index &, Value)> finish) {
  spill(sums, scratch, columns);
  Span down = code.getChunk(tile, rows, height);
  code.loop(down, [&](const Index &row) {
    drainRow(scratch + (row - down.begin) * columns, panel, width,
             [&](const Index &column, Value sum) { finish(row, column, sum); });
  });
}

void Tile::drainRow(const Address &sums, const Index &panel, const Index &width,
                    function_ref<void(const Index &, Value)> finish) {
  Span across = code.getChunk(panel, columns, width);
  int64_t lanes = schedule.getLanes();
  auto visit = [&](const Index &column) {
    finish(column, code.load(sums + (column - across.begin)));
  };
  if (across.end - across.begin != columns)
    return code.vectorLoop(across, lanes, visit);
  for (int64_t first = 0; first < columns; first += lanes)
    visit(across.begin + first + code.indices.getLaneNumber(lanes));
}

Index Tile::countBlocks(const Index &height) {
  return code.indices.divideCeil(height, rows * perTask);
}

void Tile::visitTiles(const Index &block, const Index &height,
                      Code::Visit visit) {
  code.loop(
      code.getChunk(block, perTask, code.indices.divideCeil(height, rows)),
      visit);
}

} // namespace mlir::lowering
