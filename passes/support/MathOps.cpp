#include "support/MathOps.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::lowering {

bool isInstruction(Operation *op) {
  return isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp,
             math::CountLeadingZerosOp, math::CtPopOp, math::FloorOp,
             math::FmaOp, math::RoundEvenOp, math::RoundOp, math::RsqrtOp,
             math::SqrtOp, math::TruncOp>(op);
}

/// How many bits the largest lane of `x` has.
static Value countBits(ImplicitLocOpBuilder &b, Value x) {
  if (isa<VectorType>(x.getType()))
    x = vector::ReductionOp::create(b, vector::CombiningKind::OR, x);
  Value zeros = math::CountLeadingZerosOp::create(b, x);
  Value width = arith::ConstantIntOp::create(
      b, x.getType(), x.getType().getIntOrFloatBitWidth());
  return arith::IndexCastUIOp::create(b, b.getIndexType(),
                                      arith::SubIOp::create(b, width, zeros));
}

/// Square and multiply. A negative exponent gives 0, unless the base is 1 or
/// -1, whose powers depend only on the exponent's lowest bit.
LogicalResult expandIntegerPower(math::IPowIOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), op.getType(), value);
  };
  auto compare = [&](arith::CmpIPredicate how, Value lhs, int64_t rhs) {
    return arith::CmpIOp::create(b, how, lhs, number(rhs));
  };
  auto step = [&](OpBuilder &builder, Location loc, Value, ValueRange state) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(builder.getInsertionBlock());
    Value power = state[0], base = state[1], bits = state[2];
    Value isSet = compare(arith::CmpIPredicate::ne,
                          arith::AndIOp::create(b, bits, number(1)), 0);
    power = arith::SelectOp::create(
        b, isSet, arith::MulIOp::create(b, power, base), power);
    base = arith::MulIOp::create(b, base, base);
    bits = arith::ShRUIOp::create(b, bits, number(1));
    scf::YieldOp::create(b, ValueRange{power, base, bits});
  };
  Value zero = arith::ConstantIndexOp::create(b, 0);
  Value one = arith::ConstantIndexOp::create(b, 1);
  Value power =
      scf::ForOp::create(b, zero, countBits(b, op.getRhs()), one,
                         ValueRange{number(1), op.getLhs(), op.getRhs()}, step)
          .getResult(0);
  Value isFraction = compare(arith::CmpIPredicate::slt, op.getRhs(), 0);
  for (int64_t unit : {1, -1})
    isFraction = arith::AndIOp::create(
        b, isFraction, compare(arith::CmpIPredicate::ne, op.getLhs(), unit));
  rewriter.replaceOpWithNewOp<arith::SelectOp>(op, isFraction, number(0),
                                               power);
  return success();
}

} // namespace mlir::lowering
