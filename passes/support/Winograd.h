// Winograd's minimal filtering for 3x3 windows. A square of the input and the
// filter are transformed, multiplied element by element, and transformed back.

#ifndef LOWERING_SUPPORT_WINOGRAD_H
#define LOWERING_SUPPORT_WINOGRAD_H

#include "mlir/IR/Builders.h"

namespace mlir::lowering {

/// Builds the transforms for `patch` by `patch` outputs. They evaluate
/// polynomials at 0, at pairs of opposite points and at infinity, in that
/// order. Squares are in row-major order.
class Winograd {
public:
  Winograd(ImplicitLocOpBuilder &b, int64_t patch);

  /// `[group, panel, 3, 3, in, columns]` with `patch + 2` in place of each 3.
  /// A window of whole numbers gives NaN, so that the kernel sums directly:
  /// such a filter counts, and counts must be exact.
  Value transformFilter(Value packed);

  /// From a square of `patch + 2` input pixels to as many factors.
  SmallVector<Value> transformInput(ValueRange square);

  /// From the summed products to a square of `patch` output pixels.
  SmallVector<Value> transformOutput(ValueRange square);

private:
  using Line = SmallVector<Value>;

  Line transformFilterLine(ValueRange taps);
  Line transformInputLine(ValueRange line);
  Line transformOutputLine(ValueRange line);
  Line transformSquare(ValueRange square, int64_t side,
                       Line (Winograd::*transformLine)(ValueRange));

  Value addScaled(Value sum, double factor, Value x);
  Value applyRoots(ValueRange line, double skipped);

  ImplicitLocOpBuilder &b;
  int64_t patch;
  /// The positive point of each pair.
  SmallVector<double> points;
};

} // namespace mlir::lowering

#endif
