#ifndef LOWERING_CPU_TILE_H
#define LOWERING_CPU_TILE_H

#include "dialect/Dialect.h"
#include "emit/Code.h"

namespace mlir::lowering {

/// A block of a matrix product that stays in vector registers while it is
/// summed. Matmul, convolution and attention differ only in where its rows are.
class Tile {
public:
  Tile(Code &code, TileScheduleAttr schedule)
      : code(code), schedule(schedule), rows(schedule.getRows()),
        columns(schedule.getColumns()), perTask(schedule.getTilesPerTask()) {}

  DenseI64ArrayAttr getOrder() const { return schedule.getOrder(); }

  /// The accumulators, all zero.
  Values start();

  /// Makes later products prefetch a share of the panel after `panel`, which is
  /// `depth` deep. The tile is the `nth` of its task.
  void prefetchAfter(const Address &panel, const Index &depth,
                     const Index &nth);

  void stopPrefetching() { prefetchStart.reset(); }

  /// Accumulator `[r][c]` sums `lhs[r][k] * panel[k][c]` for `k` below `depth`.
  Values multiply(ArrayRef<Address> lhs, const Address &panel,
                  const Index &depth);

  /// Adds that product to `sums`.
  Values accumulate(ValueRange sums, ArrayRef<Address> lhs,
                    const Address &panel, const Index &depth);

  /// Writes the accumulators to memory, `rowStride` elements between rows.
  void spill(ValueRange sums, const Address &to, const Index &rowStride);

  /// Row `row` of tile number `tile`. Past the matrix's `height` the last row
  /// repeats, so that the same code serves whole and partial tiles.
  Index getRow(const Index &tile, int64_t row, const Index &height);

  /// Calls `finish(row, column, sum)` for the elements of tile `[tile, panel]`
  /// that are inside a matrix of `height` by `width`. They pass through
  /// `scratch`, so that the epilogue's code is a loop and not a copy per
  /// accumulator.
  void drain(ValueRange sums, const Index &tile, const Index &panel,
             const Index &height, const Index &width,
             function_ref<void(const Index &, const Index &, Value)> finish);

  /// Calls `finish(column, sum)` for one row of a panel that is in memory.
  void drainRow(const Address &sums, const Index &panel, const Index &width,
                function_ref<void(const Index &, Value)> finish);

  /// How many tasks share a matrix's `height` rows.
  Index countBlocks(const Index &height);

  /// Visits the number of each tile in task `block`.
  void visitTiles(const Index &block, const Index &height, Code::Visit visit);

private:
  Address locate(int64_t i, const Address &first, const Index &rowStride);
  Values accumulateRun(ValueRange sums, ArrayRef<Address> lhs,
                       const Address &panel, const Index &depth);
  Values step(ValueRange sums, ArrayRef<Address> lhs, const Address &panel,
              const Index &k);

  void prefetch(const Address &panel, const Index &k);

  Code &code;
  TileScheduleAttr schedule;
  /// Where the current panel starts, and the offset to prefetch from.
  Index panelStart;
  std::optional<Index> prefetchStart;

public:
  const int64_t rows, columns, perTask;
  /// `rows * columns` floats, which each task must provide.
  Address scratch;
};

} // namespace mlir::lowering

#endif
