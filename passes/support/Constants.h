#ifndef LOWERING_SUPPORT_CONSTANTS_H
#define LOWERING_SUPPORT_CONSTANTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::lowering {

/// The values that `op` and the ops nested in it take from outside it.
SetVector<Value> getUsedValues(Operation *op);

/// Tells which values depend on weights and literals alone, and so can be
/// computed once, before the first call. Answers are cached, so an op must not
/// be erased while this object lives.
class Constants {
public:
  explicit Constants(func::FuncOp function);

  bool contains(Value value);

private:
  DenseMap<Value, bool> known;
};

} // namespace mlir::lowering

#endif
