#ifndef LOWERING_GRAPH_RESHAPEORDER_H
#define LOWERING_GRAPH_RESHAPEORDER_H

#include "support/Sizes.h"

namespace mlir::lowering {

/// For a tensor of sizes `from` whose dimensions lie in memory in `order`, the
/// order in which those of its reshape to `to` lie there. There is none if the
/// reshape joins dimensions that are not neighbours in memory.
std::optional<SmallVector<int64_t>>
findOrderAfterReshape(ArrayRef<Size> from, ArrayRef<int64_t> order,
                      ArrayRef<Size> to);

} // namespace mlir::lowering

#endif
