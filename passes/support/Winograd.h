// Winograd's minimal filtering for 3x3 windows. A square of the input and the
// filter are transformed, multiplied element by element, and transformed back.

#ifndef LOWERING_SUPPORT_WINOGRAD_H
#define LOWERING_SUPPORT_WINOGRAD_H

#include "mlir/IR/Builders.h"

namespace mlir::lowering {

/// Builds the transforms for `patch` by `patch` outputs. They evaluate
/// polynomials at 0, at pairs of opposite points and at infinity, in that
/// order. Squares are in row-major order.
///
/// For bytes they are exact. The points are whole, the filter is scaled so that
/// its factors are whole too, and both kinds of factor fit an i16.
class Winograd {
public:
  Winograd(ImplicitLocOpBuilder &b, int64_t patch, bool isInteger);

  /// The i32 sums wrap around, and the scale takes their lowest bits. So the
  /// channels are summed in parts, each short enough to leave its result whole.
  /// Returns the number of parts and their length, which is even.
  static std::pair<int64_t, int64_t> splitChannels(int64_t patch,
                                                   int64_t channels);

  /// `[group, panel, 3, 3, in, columns]` with `patch + 2` in place of each 3.
  Value transformFilter(Value packed, Value marks, Type arithmetic);

  /// NaN for each window of whole numbers, whose sums must stay exact, and else
  /// 0. `transformFilter` adds these, which has such a patch summed directly.
  Value markCounts(Value packed);

  /// From a square of `patch + 2` input pixels to as many factors.
  SmallVector<Value> transformInput(ValueRange square);

  /// From the summed products to a square of `patch` output pixels.
  SmallVector<Value> transformOutput(ValueRange square);

private:
  using Line = SmallVector<Value>;

  /// What the three taps of a line weigh in its factor number `position`.
  Line getFilterFactors(Value position, Type type);
  Line transformInputLine(ValueRange line);
  Line transformOutputLine(ValueRange line);
  Line transformSquare(ValueRange square, int64_t side,
                       Line (Winograd::*transformLine)(ValueRange));

  Value addScaled(Value sum, double factor, Value x);
  Value applyRoots(ValueRange line, double skipped);

  ImplicitLocOpBuilder &b;
  int64_t patch;
  bool isInteger;
  /// The positive point of each pair.
  SmallVector<double> points;
};

} // namespace mlir::lowering

#endif
