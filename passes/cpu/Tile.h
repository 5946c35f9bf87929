#ifndef LOWERING_CPU_TILE_H
#define LOWERING_CPU_TILE_H

#include "emit/Elements.h"
#include "support/Packing.h"

namespace mlir::lowering {

/// A block of a matrix product that stays in vector registers while it is
/// summed. Matmul, convolution and attention differ only in where its rows are.
class Tile {
public:
  /// How many elements `stage` converts at a time, at least.
  static constexpr int64_t kStagedLanes = 16;

  /// Offsets in a panel count its weights, however many a byte holds.
  Tile(Code &code, TileScheduleAttr schedule, const Packing &packing = {})
      : code(code), schedule(schedule), packing(packing),
        rows(schedule.getRows()), columns(schedule.getColumns()),
        perTask(schedule.getTilesPerTask()), streams(schedule.getStreams()) {}

  DenseI64ArrayAttr getOrder() const { return schedule.getOrder(); }

  TileScheduleAttr getSchedule() const { return schedule; }

  /// Of the sums of a whole depth. Each block's integers are scaled to floats.
  Type getSumType();

  /// The accumulators, all zero.
  Values start();

  /// Makes later products use the scales and zero points of the panel `number`
  /// of a matrix, which has `count` panels of `depth` and follows `before`
  /// others. Further streams read the panels at equal distances after that.
  void openPanel(Elements &elements, const Index &before, const Index &number,
                 const Index &count, const Index &depth);

  /// Writes `count` elements of a left factor as the instruction's operands.
  /// `zero` is their zero point, or null.
  void stage(const Address &from, const Address &to, const Index &count,
             Value zero);

  /// Makes later products prefetch a share of the panel after `panel`, which is
  /// `depth` deep. The tile is the `nth` of its task.
  void prefetchAfter(const Address &panel, const Index &depth,
                     const Index &nth);

  /// Accumulator `[r][c]` sums `lhs[r][k] * panel[k][c]` for `k` below `depth`.
  Values multiply(ArrayRef<Address> lhs, const Address &panel,
                  const Index &depth);

  /// Adds that product to `sums`.
  Values accumulate(ValueRange sums, ArrayRef<Address> lhs,
                    const Address &panel, const Index &depth);

  /// Multiplies rows of a matrix of `height`, which are `rowStride` apart.
  Values multiplyRows(const Index &tile, const Address &matrix,
                      const Index &height, const Index &rowStride,
                      const Address &panel, const Index &depth);

  /// Must follow the last product of narrow factors. `getZero` gives the zero
  /// point of each of the tile's rows, or null.
  Values finish(ValueRange sums, function_ref<Value(int64_t)> getZero);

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
  int64_t countVectors() const { return schedule.getVectors() * streams; }
  Index locateColumn(int64_t vector, const Index &panelSize, int64_t terms = 1);
  Values loadColumns(const Address &first, int64_t blocks);
  Values loadZeros(const Index &block);
  Values finishBlock(ValueRange sums);
  Values accumulateRun(ValueRange sums, ArrayRef<Address> lhs,
                       const Address &panel, const Index &depth,
                       const Index &block = 0);
  Values addWord(ValueRange sums, ArrayRef<Address> lhs, const Address &panel,
                 const Index &k, ValueRange zeros);

  Address getStored(const Address &weights);
  void prefetch(const Address &panel, const Index &k, int64_t terms);

  Code &code;
  TileScheduleAttr schedule;
  /// Where the current panel starts, and the offset to prefetch from.
  Index panelStart;
  std::optional<Index> prefetchStart;
  /// Those of the current panel.
  Address scales, zeros, columnSums;
  /// How many panels after the first each stream's is, and their depth.
  Indices streamPanels = {0};
  Index panelDepth, streamDistance, panelCount;

public:
  const Packing packing;
  const int64_t rows, columns, perTask, streams;
  /// `rows * columns * streams` floats, which each task must provide.
  Address scratch;
};

} // namespace mlir::lowering

#endif
