#ifndef LOWERING_GRAPH_ARITHMETIC_H
#define LOWERING_GRAPH_ARITHMETIC_H

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

/// Shorthands for the scalar body of a map. Each takes floats or signed
/// integers, and new floats have the type `real`.
struct Arithmetic {
  Value number(double value) { return createFloat(b, real, value); }
  Value index(int64_t i) { return arith::ConstantIndexOp::create(b, i); }
  Value loop(int64_t dim) { return linalg::IndexOp::create(b, dim); }

  Value plus(Value x, Value y) {
    return either<arith::AddFOp, arith::AddIOp>(x, y);
  }
  Value minus(Value x, Value y) {
    return either<arith::SubFOp, arith::SubIOp>(x, y);
  }
  Value times(Value x, Value y) {
    return either<arith::MulFOp, arith::MulIOp>(x, y);
  }
  Value over(Value x, Value y) { return arith::DivFOp::create(b, x, y); }
  Value abs(Value x) { return math::AbsFOp::create(b, x); }
  Value floor(Value x) { return math::FloorOp::create(b, x); }

  /// These two give `limit` for a NaN.
  Value atLeast(Value x, Value limit) {
    return select(isLess(limit, x), x, limit);
  }
  Value atMost(Value x, Value limit) {
    return select(isLess(x, limit), x, limit);
  }

  Value isLess(Value x, Value y) {
    if (isa<FloatType>(x.getType()))
      return arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, x, y);
    return arith::CmpIOp::create(b, arith::CmpIPredicate::slt, x, y);
  }
  Value isEqual(Value x, Value y) {
    if (isa<FloatType>(x.getType()))
      return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x, y);
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, x, y);
  }
  Value both(Value x, Value y) { return arith::AndIOp::create(b, x, y); }
  Value select(Value condition, Value x, Value y) {
    return arith::SelectOp::create(b, condition, x, y);
  }

  /// Vectors convert between floats and i32 in one instruction, and every size
  /// fits in that. A float is truncated.
  Value convert(Value x, Type type) {
    if (x.getType().isIndex())
      x = arith::IndexCastOp::create(b, b.getI32Type(), x);
    if (!type.isIndex())
      return createConversion(b, x, type);
    return arith::IndexCastOp::create(b, type, convert(x, b.getI32Type()));
  }
  Value toReal(Value x) { return convert(x, real); }
  Value toIndex(Value x) { return convert(x, b.getIndexType()); }

  template <typename FloatOp, typename IntegerOp>
  Value either(Value x, Value y) {
    if (isa<FloatType>(x.getType()))
      return FloatOp::create(b, x, y);
    return IntegerOp::create(b, x, y);
  }

  ImplicitLocOpBuilder &b;
  Type real;
};

/// Gives `first`, a `tensor.extract`, the hint `lowering.window`.
inline void markWindow(Value first, int64_t taps) {
  first.getDefiningOp()->setAttr(
      LoweringDialect::WindowAttrHelper::getNameStr(),
      Builder(first.getContext()).getI64IntegerAttr(taps));
}

} // namespace mlir::lowering

#endif
