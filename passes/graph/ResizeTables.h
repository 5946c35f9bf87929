#ifndef LOWERING_GRAPH_RESIZETABLES_H
#define LOWERING_GRAPH_RESIZETABLES_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// What one axis of a resize reads, in the form that `lowering.resample` takes.
struct ResizeTables {
  Value indices, weights, counts, bits;
};

/// For the `i`th of `op`'s axes.
ResizeTables tabulateAxis(ImplicitLocOpBuilder &b, ResizeOp op, size_t i);

} // namespace mlir::lowering

#endif
