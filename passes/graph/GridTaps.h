#ifndef LOWERING_GRAPH_GRIDTAPS_H
#define LOWERING_GRAPH_GRIDTAPS_H

#include "graph/Arithmetic.h"

namespace mlir::lowering {

// These are numbered as in ATen.
enum class GridMode : uint8_t { Bilinear, Nearest, Bicubic };
enum class GridPadding : uint8_t { Zeros, Border, Reflection };

struct GridSampling {
  GridMode mode;
  GridPadding padding;
  bool alignsCorners;
  /// The input's spatial sizes.
  Sizes sizes;
};

/// An element that a point reads. `isInside` is null if it always is, and
/// `weight` if that is 1. The index is that of an element even if it is not.
struct GridTap {
  Value index, isInside, weight;
};

/// Along each axis.
int64_t countTaps(GridMode mode);

/// Their indices count pixels. `coordinates` begin with the first axis.
SmallVector<GridTap> findTaps(Arithmetic a, const GridSampling &how,
                              ValueRange coordinates);

} // namespace mlir::lowering

#endif
