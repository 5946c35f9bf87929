#ifndef LOWERING_MEMORY_ARENA_H
#define LOWERING_MEMORY_ARENA_H

#include "support/Sizes.h"

namespace mlir::lowering {

/// A buffer that is live from step `first` to step `last`, both included.
struct Temporary {
  int64_t first, last;
  Size bytes;
  /// `bytes`, or a guess at it.
  int64_t likelyBytes;
};

struct ArenaPlan {
  Sizes offsets;
  Size bytes;
};

/// Places `temporaries` so that those that are live together never overlap.
/// The guesses decide only which lies above which. The offsets are computed
/// from the true sizes, so a wrong guess costs no more than memory.
ArenaPlan planArena(ImplicitLocOpBuilder &b, ArrayRef<Temporary> temporaries);

} // namespace mlir::lowering

#endif
