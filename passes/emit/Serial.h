// The work of a scan or a scatter that one task or thread does in order.

#ifndef LOWERING_EMIT_SERIAL_H
#define LOWERING_EMIT_SERIAL_H

#include "emit/Elements.h"

namespace mlir::lowering {

/// Stores the running totals along the axis, at `row` of the other dimensions.
void scanRow(Code &code, Elements &elements, ScanOp op, ArrayRef<Index> row);

/// The windows of a scatter.
class ScatterWindows {
public:
  /// Gets a window's number, and its start in the result.
  using Visit = function_ref<void(ArrayRef<Index>, ArrayRef<Index>)>;

  ScatterWindows(Code &code, Elements &elements, ScatterOp op);

  /// Has `visitAll` pass over the windows outside `span` of their `dim`.
  void keepOnly(int64_t dim, const Span &span) { spans[dim] = span; }

  /// An entry of a window's start.
  Value readEntry(ArrayRef<Index> number, int64_t entry);

  /// Visits those that fit, in order.
  void visitAll(Visit visit);

  /// Applies the element at `index` of a window.
  void apply(ArrayRef<Index> number, ArrayRef<Index> start,
             ArrayRef<Index> index);

  /// The sizes of the result, of the list of windows, and of each.
  Indices shape, batch, window;

private:
  Indices readStart(ArrayRef<Index> number);
  Value fits(ArrayRef<Index> start);

  Code &code;
  Elements &elements;
  ScatterOp op;
  SmallVector<Span, 0> spans;
};

} // namespace mlir::lowering

#endif
