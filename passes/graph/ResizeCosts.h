// Which way of computing a resize should be the fastest.

#ifndef LOWERING_GRAPH_RESIZECOSTS_H
#define LOWERING_GRAPH_RESIZECOSTS_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// The source's size over the result's along the `i`th axis, if that is known.
std::optional<double> estimateRatio(ResizeOp op, size_t i);

/// The same over the first `count` axes, with a guess where it is not known.
double guessRatio(ResizeOp op, size_t count);

/// True if no map with a fixed number of float taps computes `op`.
bool needsResampling(ResizeOp op);

/// The order of dimensions that has the channels last.
SmallVector<int64_t> getChannelsLastOrder(int64_t rank);

/// True if the source of `op` is a view of a tensor with its channels last.
bool hasInterleavedSource(ResizeOp op);

/// True if `op` should read a source whose channels are last as it is, and
/// give its result in planes. Otherwise it takes its source's layout.
bool makesPlanes(ResizeOp op);

/// True if a `lowering.resample` along the last dimension beats a map.
bool paysToResample(ResizeOp op);

/// True if a map should load each result's taps along the `i`th axis together,
/// and not permute a stretch of the row.
bool paysToLoadWindows(ResizeOp op, size_t i);

/// True if the last axis must come first, and the first axis then reads few of
/// its rows.
bool paysToSkipRows(ResizeOp op);

/// True if a map that reads the first `count` axes should get the last of them
/// from another map.
bool paysToSeparate(ResizeOp op, size_t count);

} // namespace mlir::lowering

#endif
