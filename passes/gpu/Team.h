#ifndef LOWERING_GPU_TEAM_H
#define LOWERING_GPU_TEAM_H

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
class Team {
public:
  using Combine = function_ref<Values(ValueRange, ValueRange)>;

  /// With `across`, neighbouring threads belong to neighbouring teams.
  Team(ThreadBlock &block, int64_t size, bool across = false);

  /// Combines the members' `parts`, for all of them. The whole block must take
  /// part, and a team that spans warps only once.
  Values reduce(ValueRange parts, Combine combine);
  Value reduce(Value part, arith::AtomicRMWKind kind);

  const int64_t size;
  /// The team's place in its block, and the thread's place in its team.
  Index number, member;

private:
  Values reduceLanes(Values parts, int64_t first, int64_t width,
                     Combine combine);
  Values reduceWarps(ValueRange parts, Combine combine);

  ThreadBlock &block;
  /// How far apart its threads are.
  int64_t stride;
};

/// Runs `body` in a team of `schedule` for each index of `shape`, and for each
/// split. Surplus teams repeat the last index, since no thread may skip a
/// barrier: `isReal` leaves those out.
void launchTeams(Code &code, ArrayRef<Index> shape, ThreadScheduleAttr schedule,
                 function_ref<void(ThreadBlock &, Team &, ArrayRef<Index> index,
                                   const Index &split, const Guard &isReal)>
                     body);

} // namespace mlir::lowering

#endif
