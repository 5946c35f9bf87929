#ifndef LOWERING_GPU_THREADGROUP_H
#define LOWERING_GPU_THREADGROUP_H

#include "dialect/Dialect.h"
#include "gpu/ThreadBlock.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::lowering {

/// Scalars of any types as i32 words, which is what shuffles move, and back.
Values toWords(ImplicitLocOpBuilder &b, ValueRange scalars);
Values fromWords(ImplicitLocOpBuilder &b, ValueRange words, TypeRange types);
int64_t countWords(TypeRange types);

/// The `scalars` of another thread of the warp. All its threads must take part.
Values shuffle(ImplicitLocOpBuilder &b, ValueRange scalars,
               gpu::ShuffleMode mode, int64_t offset);

/// The threads of a block that work on one result.
class ThreadGroup {
public:
  using Combine = function_ref<Values(ValueRange, ValueRange)>;

  /// With `across`, neighbouring threads belong to neighbouring groups.
  ThreadGroup(ThreadBlock &block, int64_t size, bool across = false);

  /// Combines the members' `parts`, for all of them. The whole block must take
  /// part, and a group that spans warps only once.
  Values reduce(ValueRange parts, Combine combine);
  Value reduce(Value part, arith::AtomicRMWKind kind);

  const int64_t size;
  /// The group's place in its block, and the thread's place in its group.
  Index number, member;

private:
  Values reduceLanes(Values parts, int64_t first, int64_t width,
                     Combine combine);
  Values reduceWarps(ValueRange parts, Combine combine);

  ThreadBlock &block;
  /// How far apart its threads are.
  int64_t stride;
};

/// Runs `body` in a group of `schedule` for each index of `shape`, and for each
/// split. Surplus groups repeat the last index, since no thread may skip a
/// barrier: `isReal` leaves those out.
void launchGroups(
    Code &code, ArrayRef<Index> shape, ThreadScheduleAttr schedule,
    function_ref<void(ThreadBlock &, ThreadGroup &, ArrayRef<Index> index,
                      const Index &split, const Guard &isReal)>
        body);

} // namespace mlir::lowering

#endif
