// What choosing a GPU's schedule and obeying it must agree on.

#ifndef LOWERING_SUPPORT_GPUSCHEDULES_H
#define LOWERING_SUPPORT_GPUSCHEDULES_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// The most that one load or store moves.
constexpr int64_t kWidestAccessBytes = 16;

/// The largest power of 2, up to `most`, that is sure to divide the product of
/// `sizes`.
int64_t findLanes(ArrayRef<int64_t> sizes, int64_t most);

/// The most lanes that `#lowering.threads` can give `root` without a tail, if a
/// vector may span its last `dims` dimensions.
int64_t findLanes(Operation *root, int64_t dims);

/// The bytes in a row of a matrix in shared memory. Its padding spreads a
/// column over the banks, and keeps rows aligned.
int64_t getSharedRowBytes(int64_t elements, int64_t elementBytes);

std::string findThreadMisfit(Operation *root, ThreadScheduleAttr schedule);
std::string findBlockMisfit(Operation *root, BlockScheduleAttr schedule,
                            TargetAttr target);

} // namespace mlir::lowering

#endif
