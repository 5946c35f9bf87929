#ifndef LOWERING_CPU_TAPS_H
#define LOWERING_CPU_TAPS_H

#include "emit/Elements.h"

namespace mlir::lowering {

/// The taps of one position of a resample, which are the same in all lanes.
class Taps {
public:
  /// Gives the source's elements at an index along the axis.
  using Read = function_ref<Value(const Index &)>;

  /// `bits` is the element of `op`'s, if it has any. Taps whose number is fixed
  /// are loaded here, ahead of the loops that use them.
  Taps(Code &code, Elements &elements, ResampleOp op, const Index &position,
       Value bits);

  Index getFirst() const { return indices.front(); }
  Index getLast() const { return indices.back(); }

  /// The result's elements.
  Value sum(int64_t lanes, Read read);

private:
  /// Takes the sums so far, the indices of one tap or of a pair, and their
  /// entry of the weights.
  using Add = function_ref<Values(ValueRange, ArrayRef<Index>, Value)>;

  Values accumulate(Values sums, Add add);
  Value sumBytes(int64_t lanes, Read read);

  Code &code;
  Elements &elements;
  ResampleOp op;
  Index position;
  Value bits;
  /// With counts, only the first and the last index, and no weights.
  Indices indices;
  Values weights;
};

} // namespace mlir::lowering

#endif
