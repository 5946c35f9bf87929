#ifndef LOWERING_EMIT_SORTING_H
#define LOWERING_EMIT_SORTING_H

#include "emit/Elements.h"

namespace mlir::lowering {

/// What any bottom-up merge sort of positions needs. `row` is an index of the
/// keys, whose entry for the sorted axis is ignored.
class Sorting {
public:
  Sorting(Code &code, Elements &elements, ArgsortOp op)
      : code(code), b(code.b), elements(elements), op(op),
        length(elements.getShape(op)[op.getAxis()]) {}

protected:
  struct Next {
    Value position, isFromRight;
  };

  Index countPasses();

  Indices at(ArrayRef<Index> row, const Index &position);

  Value precedes(ArrayRef<Index> row, Value first, Value second);

  /// The first of what is left of two runs, `[left, middle)` and `[right,
  /// end)`. It selects and never branches, since a comparison cannot be
  /// predicted.
  Next takeNext(ArrayRef<Index> row, const Index &left, const Index &middle,
                const Index &right, const Index &end,
                function_ref<Value(const Index &)> load);

  Code &code;
  ImplicitLocOpBuilder &b;
  Elements &elements;
  ArgsortOp op;
  Index length;
};

} // namespace mlir::lowering

#endif
