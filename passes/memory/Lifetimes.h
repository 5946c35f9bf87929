#ifndef LOWERING_MEMORY_LIFETIMES_H
#define LOWERING_MEMORY_LIFETIMES_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// True for a check, and for an op that computes without reading any tensor.
bool isScalarWork(Operation *op);

/// When the tensors of a function live, which of them share a buffer, and when
/// its scalars can be known. A step is an op's position in its own block.
class Lifetimes {
public:
  explicit Lifetimes(Block &body);

  int64_t getStep(Operation *op) const { return steps.lookup(op); }

  /// The first tensor to live in the buffer of `tensor`.
  Value getOwner(Value tensor) const;

  /// The step of the last op that uses the buffer of `owner`.
  int64_t getLastStep(Value owner) const { return lastSteps.lookup(owner); }

  /// The step of the last read or control flow in `block` that `scalars` depend
  /// on, or `kAtOnce`.
  int64_t getReadyStep(ValueRange scalars, Block *block) const;

  static constexpr int64_t kAtOnce = -1;

private:
  void recordUse(Value tensor, Operation *user);
  bool canOverwriteInit(CallOp call) const;

  DenseMap<Operation *, int64_t> steps, readySteps;
  DenseMap<Value, int64_t> lastSteps;
  DenseMap<Value, Value> owners;
};

} // namespace mlir::lowering

#endif
