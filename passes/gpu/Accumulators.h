#ifndef LOWERING_GPU_ACCUMULATORS_H
#define LOWERING_GPU_ACCUMULATORS_H

#include "gpu/SharedTile.h"

namespace mlir::lowering {

/// One thread's part of the product of two tiles in shared memory. It has a
/// vector of `lanes` sums at each of its `rows` and each of its `columns`, in
/// row-major order. Matmul, convolution and attention all multiply with this.
class Accumulators {
public:
  /// For a block that sums `schedule`'s rows by the columns of `rhs`.
  Accumulators(ThreadBlock &block, BlockScheduleAttr schedule,
               Precision precision, const SharedTile &rhs);

  Values start() const;

  Values accumulate(ValueRange sums, const SharedTile &lhs,
                    const SharedTile &rhs) const;

  /// Calls `finish(row, column, sum)` for the sums that are inside a matrix of
  /// `height` by `width`, in which the tile begins at `[top, left]`.
  void
  drain(ValueRange sums, const Index &top, const Index &left,
        const Index &height, const Index &width,
        function_ref<void(const Index &, const Index &, Value)> finish) const;

  Indices rows, columns;
  int64_t lanes;
  /// How many neighbouring threads have the same rows.
  int64_t groupSize;

private:
  void addByFma(Values &sums, const SharedTile &lhs, const SharedTile &rhs,
                const Index &k) const;
  void addByMma(Values &sums, const SharedTile &lhs, const SharedTile &rhs,
                const Index &k) const;
  Values loadMatrices(const Address &row, bool transpose) const;
  Values loadLeftFragment(const SharedTile &lhs, int64_t row,
                          const Index &k) const;
  Values loadRightFragments(const SharedTile &rhs, const Index &k) const;
  Values multiplyFragments(ValueRange left, ValueRange right,
                           ValueRange sums) const;

  Code &code;
  Precision precision;
  bool usesMma;
  /// Where the warp's part begins, and the thread's number in the warp.
  Index warpTop, warpLeft, warpLane;
  /// The thread's group in the warp, and its place in that.
  Index down, across;
};

} // namespace mlir::lowering

#endif
