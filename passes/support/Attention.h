// What scheduling and emitting attention agree on.

#ifndef LOWERING_SUPPORT_ATTENTION_H
#define LOWERING_SUPPORT_ATTENTION_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// The heads are the last dimension of the batch. Each run of so many has the
/// same keys and values, whether by `enable_gqa` or by a repetition.
int64_t countSharingHeads(AttentionOp op);

/// Up to so many queries, a tile would not repay the packing of the keys.
inline int64_t countFewQueries(int64_t group) {
  constexpr int64_t kFewRows = 16;
  return std::max<int64_t>(kFewRows / group, 1);
}

} // namespace mlir::lowering

#endif
