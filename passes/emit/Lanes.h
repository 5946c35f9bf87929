// A value that is equal in all lanes stays a scalar until it meets a vector.

#ifndef LOWERING_EMIT_LANES_H
#define LOWERING_EMIT_LANES_H

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::lowering {

inline int64_t countLanes(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

inline Type withLanes(Type element, int64_t lanes) {
  return lanes == 1 ? element : VectorType::get(lanes, element);
}

/// Repeats a scalar in `lanes` lanes. A vector stays as it is.
inline Value spread(ImplicitLocOpBuilder &b, Value value, int64_t lanes) {
  if (lanes == 1 || countLanes(value) > 1)
    return value;
  return b.createOrFold<vector::BroadcastOp>(withLanes(value.getType(), lanes),
                                             value);
}

/// A scalar for each lane.
inline SmallVector<Value> splitLanes(ImplicitLocOpBuilder &b, Value value) {
  if (countLanes(value) == 1)
    return {value};
  return llvm::map_to_vector(llvm::seq(countLanes(value)), [&](int64_t lane) {
    return b.createOrFold<vector::ExtractOp>(value, lane);
  });
}

inline Value joinLanes(ImplicitLocOpBuilder &b, ValueRange scalars) {
  if (scalars.size() == 1)
    return scalars.front();
  return vector::FromElementsOp::create(
      b, withLanes(scalars.front().getType(), int64_t(scalars.size())),
      scalars);
}

/// The binary `Op`, where either operand may be a scalar.
template <typename Op>
Value combine(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  int64_t lanes = std::max(countLanes(lhs), countLanes(rhs));
  lhs = spread(b, lhs, lanes);
  return b.createOrFold<Op>(lhs, spread(b, rhs, lanes));
}

} // namespace mlir::lowering

#endif
