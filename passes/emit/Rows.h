// The arithmetic on a row's totals in softmax and the norms.

#ifndef LOWERING_EMIT_ROWS_H
#define LOWERING_EMIT_ROWS_H

#include "dialect/Dialect.h"
#include "emit/Code.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

inline Value invert(ImplicitLocOpBuilder &b, Value x) {
  return arith::DivFOp::create(b, createFloat(b, x.getType(), 1), x);
}

inline Value divideByLength(Code &code, Value sum, const Index &length) {
  ImplicitLocOpBuilder &b = code.b;
  Value count =
      arith::IndexCastOp::create(b, b.getI64Type(), code.indices.emit(length));
  return arith::DivFOp::create(
      b, sum, arith::SIToFPOp::create(b, b.getF32Type(), count));
}

/// What `op` multiplies a centred row by.
inline Value invertDeviation(ImplicitLocOpBuilder &b, NormalizeOp op,
                             Value variance) {
  Value epsilon =
      createFloat(b, b.getF32Type(), op.getEpsilon().convertToDouble());
  return invert(
      b, math::SqrtOp::create(b, arith::AddFOp::create(b, variance, epsilon)));
}

} // namespace mlir::lowering

#endif
