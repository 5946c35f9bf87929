#ifndef LOWERING_GRAPH_SCALARS_H
#define LOWERING_GRAPH_SCALARS_H

#include "dialect/Dialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::lowering {

/// `integer` as an index, with its arithmetic redone on indices so that equal
/// sizes become equal values.
Value toIndex(ImplicitLocOpBuilder &b, Value integer);

/// Computes the elements of small tensors, such as shapes, without a kernel.
class Scalars {
public:
  /// Null unless the element follows from scalars, literals and tensors that
  /// hold one integer.
  Value getElement(Value tensor, int64_t position);

private:
  Value compute(Operation *op, int64_t position);
  Value computeConcat(ConcatOp op, int64_t position);
  Value computeMap(ImplicitLocOpBuilder &b, linalg::GenericOp op,
                   int64_t position);

  DenseMap<std::pair<Value, int64_t>, Value> elements;
};

} // namespace mlir::lowering

#endif
