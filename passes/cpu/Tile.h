#ifndef LOWERING_CPU_TILE_H
#define LOWERING_CPU_TILE_H

#include "cpu/Panels.h"

namespace mlir::lowering {

/// A block of a matrix product that stays in vector registers while it is
/// summed. Matmul, convolution and attention differ only in where its rows are.
class Tile {
public:
  /// How many elements `stage` converts at a time, at least.
  static constexpr int64_t kStagedLanes = 16;

  Tile(Code &code, TileScheduleAttr schedule, const Packing &packing = {})
      : code(code), schedule(schedule), packing(packing),
        panels(code, schedule, packing), rows(schedule.getRows()),
        columns(schedule.getColumns()), perTask(schedule.getTilesPerTask()),
        streams(schedule.getStreams()) {}

  DenseI64ArrayAttr getOrder() const { return schedule.getOrder(); }

  TileScheduleAttr getSchedule() const { return schedule; }

  /// Whether `multiplyWithAmx` can sum this tile. Else vectors stand in.
  bool usesAmx() const;

  /// Of the sums of a whole depth. Each block's integers are scaled to floats.
  Type getSumType();

  /// The accumulators, all zero.
  Values start();

  /// Writes `count` elements of a left factor as the instruction's operands.
  /// `zero` is their zero point, unless that is a literal.
  void stage(const Address &from, const Address &to, const Index &count,
             Value zero = {});

  /// Must precede the products of narrow factors. `getZero` gives the zero
  /// point of each of the tile's rows, or null.
  void setZeros(function_ref<Value(int64_t)> getZero);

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

  /// Must follow the last product of narrow factors.
  Values finish(ValueRange sums);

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

  /// The same for sums that are in `scratch`.
  void drain(const Index &tile, const Index &panel, const Index &height,
             const Index &width,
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
  Values createZeros(Type element);
  Values finishBlock(ValueRange sums, const Index &block);
  Values accumulateRun(ValueRange sums, ArrayRef<Address> lhs,
                       const Address &panel, const Index &depth,
                       const Index &block = 0);
  Values addWord(ValueRange sums, ArrayRef<Address> lhs, const Address &panel,
                 const Index &k, ValueRange zeros);

  Code &code;
  TileScheduleAttr schedule;
  /// What each row's bytes lack, as the instruction takes them.
  Values rowOffsets;

public:
  const Packing packing;
  Panels panels;
  const int64_t rows, columns, perTask, streams;
  /// `rows * columns * streams` floats, which each task must provide.
  Address scratch;
  /// How far apart the terms of a left factor's row are.
  Index termStride = 1;
};

} // namespace mlir::lowering

#endif
