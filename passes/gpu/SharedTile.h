// The factors of a product on their way through shared memory.

#ifndef LOWERING_GPU_SHAREDTILE_H
#define LOWERING_GPU_SHAREDTILE_H

#include "emit/Elements.h"
#include "gpu/ThreadBlock.h"

namespace mlir::lowering {

/// How a product holds and multiplies its factors.
struct Precision {
  Precision(Operation *product, BlockScheduleAttr schedule);

  /// f16 or bf16, or else null.
  Type half;
  bool isTf32;
  /// i16 for half precision, or else f32.
  Type stored;
};

/// A matrix in global memory.
struct GlobalMatrix {
  /// Reads `lanes` neighbours, which are zero outside the matrix. They lie
  /// along a row, or along a column if it `isTransposed`.
  std::function<Value(const Index &row, const Index &column)> read;
  int64_t lanes;
  bool isTransposed = false;
};

/// The elements of `tensor` at `index`, or zeros unless `isInside`.
Value readOrZero(Code &code, Elements &elements, Value tensor,
                 ArrayRef<Index> index, const Guard &isInside);

/// The matrix at `batch` of `tensor`. Its rows are all the dimensions between
/// those and the last.
GlobalMatrix getMatrix(Code &code, Elements &elements, Value tensor,
                       ArrayRef<Index> batch, bool isTransposed = false);

/// The same for a right-hand side that is `[batch.., panel, depth.., columns]`.
GlobalMatrix getPackedMatrix(Code &code, Elements &elements, Value tensor,
                             ArrayRef<Index> batch);

/// A part of a matrix in shared memory, which the whole block copies there.
class SharedTile {
public:
  SharedTile(ThreadBlock &block, Precision precision, int64_t rows,
             int64_t columns, bool isTransposed = false, int64_t copies = 1);

  /// Another of the copies.
  SharedTile getCopy(const Index &copy) const;

  Address locate(const Index &row, const Index &column) const;

  /// Reads this thread's share of the part at `[top, left]` into registers, so
  /// that other work can hide the wait.
  Values fetch(const GlobalMatrix &from, const Index &top,
               const Index &left) const;

  /// Stores what `fetch` gave.
  void put(ValueRange share) const;

  /// Stores computed f32 elements.
  void store(Value elements, const Index &row, const Index &column) const;

  const int64_t rows, columns;
  const bool isTransposed;

private:
  void
  visitShare(int64_t lanes,
             function_ref<void(const Index &, const Index &, const Guard &)>
                 visit) const;
  Value round(Value elements) const;

  ThreadBlock &block;
  Precision precision;
  int64_t stride, size;
  Address start;
};

} // namespace mlir::lowering

#endif
