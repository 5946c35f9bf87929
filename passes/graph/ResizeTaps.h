#ifndef LOWERING_GRAPH_RESIZETAPS_H
#define LOWERING_GRAPH_RESIZETAPS_H

#include "graph/Arithmetic.h"

namespace mlir::lowering {

/// Along one axis, unless antialiasing stretches the filter.
int64_t countTaps(Interpolation mode);

/// True for bytes that are blended, which eager does in fixed point.
bool isInFixedPoint(ResizeOp op);

/// The weight of the `tap`th of four elements, for a point that lies `t` past
/// the second.
Value weighCubicTap(Arithmetic a, Value tap, Value t);

/// Builds the scalar arithmetic for the taps of one position of a resize's
/// result, by the rules of docs/composites.md.
class ResizeTaps : public Arithmetic {
public:
  /// For the `i`th of `op`'s axes.
  ResizeTaps(ImplicitLocOpBuilder &b, ResizeOp op, size_t i, Value output);

  /// The type in which eager computes positions and weights.
  static Type getRealType(ResizeOp op);

  Value getIndex(Value tap);
  Value getWeight(Value tap);

  /// With antialiasing, the taps are the elements from the first to the end.
  Value getFirst();
  Value getEnd();
  /// Before it is divided by the sum of all. It is zero beyond the end.
  Value getFilterWeight(Value tap);

private:
  Value getRatio();
  Value getPosition();
  Value getBase(Value position);
  Value getNearest();
  Value getStretch() { return atLeast(getRatio(), number(1)); }
  Value getCentre();
  Value getEdge(double side);
  Value keepsSize() { return isEqual(from, to); }
  Value last(Value size) { return minus(size, index(1)); }

  ResizeOp op;
  double scale;
  Value from, to, output;
};

} // namespace mlir::lowering

#endif
