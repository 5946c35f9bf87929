#ifndef LOWERING_GRAPH_EPILOGUES_H
#define LOWERING_GRAPH_EPILOGUES_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// True for a depthwise convolution that is worth transposing its input for.
/// Along short rows, the vectors of a wide window mostly meet the padding.
bool needsChannelsLast(Operation *op);

/// True if each lane of a vector that passes through `op` would need a division
/// of its own. By a constant, that counts only with `evenStatic`.
bool dividesLanes(ReshapeOp op, bool evenStatic = false);

/// The ops that can be applied to each element of `root`'s result before it is
/// stored, in order and after `root` itself. Only the last has other users.
/// `isFree` says whether an op may be taken.
SmallVector<Operation *> findEpilogue(Operation *root,
                                      function_ref<bool(Operation *)> isFree);

} // namespace mlir::lowering

#endif
