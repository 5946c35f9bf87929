// Every target shuffles cheaply within runs of 16 bytes, and loads such a run
// straight into any part of a register.

#ifndef LOWERING_EMIT_SHUFFLES_H
#define LOWERING_EMIT_SHUFFLES_H

#include "emit/Code.h"

namespace mlir::lowering {

/// How many elements of `type` make a run.
int64_t getRunLength(Type type);

/// Lane `i` of the result is lane `pick(i)` of `first` followed by `second`.
Value pickLanes(ImplicitLocOpBuilder &b, Value first, Value second,
                int64_t lanes, function_ref<int64_t(int64_t)> pick);

/// The lanes of all `vectors`, whose number is a power of 2.
Value concatenate(ImplicitLocOpBuilder &b, ValueRange vectors);

/// In each run, the elements of the `half` 0 or 1 of `first` and `second` in
/// turns.
Value interleave(ImplicitLocOpBuilder &b, Value first, Value second,
                 int64_t half);

/// Loads a run from each of `lanes` rows, which lie `pitch` apart and are at
/// least as many as its elements. Gives a vector for each column.
Values loadColumns(Code &code, const Address &corner, int64_t pitch,
                   int64_t lanes);

} // namespace mlir::lowering

#endif
