#ifndef LOWERING_GRAPH_EPILOGUES_H
#define LOWERING_GRAPH_EPILOGUES_H

#include "mlir/IR/Operation.h"

namespace mlir::lowering {

/// The ops that can be applied to each element of `root`'s result before it is
/// stored, in order and after `root` itself. Only the last has other users.
/// `isFree` says whether an op may be taken.
SmallVector<Operation *> findEpilogue(Operation *root,
                                      function_ref<bool(Operation *)> isFree);

} // namespace mlir::lowering

#endif
