#include "cpu/Reals.h"

#include "emit/Lanes.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "support/Builders.h"
#include "support/SmallFloats.h"
#include "support/Target.h"

namespace mlir::lowering {

using Predicate = arith::CmpFPredicate;

Arithmetic getArithmetic(ImplicitLocOpBuilder &b, ModuleOp module) {
  auto target = module->getAttrOfType<TargetAttr>(kTargetAttr);
  auto has = [&](StringRef name) { return target && hasFeature(target, name); };
  return {b, has("fma") || has("neon"), has("avx512vl")};
}

Real Real::like(Real other) const {
  return other.value
             ? other
             : Real(unit, createFloat(unit->b, value.getType(), other.literal));
}

bool Real::isDouble() const { return getElementTypeOrSelf(value).isF64(); }

template <typename Op, typename Result = Real, typename... Settings>
static Result apply(Real x, Real y, Settings... settings) {
  Real typed = x.value ? x : y;
  Value lhs = typed.like(x).value, rhs = typed.like(y).value;
  return {typed.unit, Op::create(typed.unit->b, settings..., lhs, rhs)};
}

template <typename Op, typename Integers>
static Integers applyToBits(Integers x, Integers y) {
  return {x.unit, Op::create(x.unit->b, x.value, y.value)};
}

template <typename Op, typename Result, typename Source>
static Result convert(Source x, Type element) {
  return {x.unit,
          Op::create(x.unit->b, withElement(x.value, element), x.value)};
}

Real operator+(Real x, Real y) { return apply<arith::AddFOp>(x, y); }
Real operator-(Real x, Real y) { return apply<arith::SubFOp>(x, y); }
Real operator*(Real x, Real y) { return apply<arith::MulFOp>(x, y); }
Real operator/(Real x, Real y) { return apply<arith::DivFOp>(x, y); }

Real operator-(Real x) {
  return {x.unit, arith::NegFOp::create(x.unit->b, x.value)};
}

Mask operator<(Real x, Real y) {
  return apply<arith::CmpFOp, Mask>(x, y, Predicate::OLT);
}

Mask operator>(Real x, Real y) { return y < x; }

Mask operator==(Real x, Real y) {
  return apply<arith::CmpFOp, Mask>(x, y, Predicate::OEQ);
}

Mask operator&(Mask x, Mask y) { return applyToBits<arith::AndIOp>(x, y); }
Mask operator|(Mask x, Mask y) { return applyToBits<arith::OrIOp>(x, y); }

Mask operator!(Mask x) {
  return applyToBits<arith::XOrIOp>(
      x, {x.unit, createInteger(x.unit->b, x.value.getType(), -1)});
}

Bits operator+(Bits x, Bits y) { return applyToBits<arith::AddIOp>(x, y); }
Bits operator-(Bits x, Bits y) { return applyToBits<arith::SubIOp>(x, y); }
Bits operator&(Bits x, Bits y) { return applyToBits<arith::AndIOp>(x, y); }
Bits operator^(Bits x, Bits y) { return applyToBits<arith::XOrIOp>(x, y); }

Bits operator<<(Bits x, int64_t count) {
  return applyToBits<arith::ShLIOp>(x, literal(x, count));
}

Bits operator>>(Bits x, int64_t count) {
  return applyToBits<arith::ShRUIOp>(x, literal(x, count));
}

Bits toBits(Real x) {
  return convert<arith::BitcastOp, Bits>(
      x, x.unit->b.getIntegerType(x.pick(32, 64)));
}

Real toReal(Bits x) {
  Builder &b = x.unit->b;
  bool isDouble = getElementTypeOrSelf(x.value).isInteger(64);
  return convert<arith::BitcastOp, Real>(x, isDouble ? b.getF64Type()
                                                     : b.getF32Type());
}

Bits literal(Bits like, int64_t value) {
  return {like.unit, createInteger(like.unit->b, like.value.getType(), value)};
}

Real widen(Real x) {
  return convert<arith::ExtFOp, Real>(x, x.unit->b.getF64Type());
}

Real narrow(Real x) {
  return convert<arith::TruncFOp, Real>(x, x.unit->b.getF32Type());
}

Real abs(Real x) { return {x.unit, math::AbsFOp::create(x.unit->b, x.value)}; }

Real copySign(Real size, Real sign) {
  return apply<math::CopySignOp>(size, sign);
}

Real flipSign(Real x, Bits sign) {
  return toReal(toBits(x) ^ (sign & toBits(x.like(-0.0))));
}

Mask hasTopBit(Bits x) {
  return {x.unit, arith::CmpIOp::create(x.unit->b, arith::CmpIPredicate::slt,
                                        x.value, literal(x, 0).value)};
}

Real select(Mask condition, Real then, Real otherwise) {
  return apply<arith::SelectOp>(then, otherwise, condition.value);
}

Real atMost(Real x, double bound) { return select(x > bound, bound, x); }
Real atLeast(Real x, double bound) { return select(x < bound, bound, x); }

Real fma(Real x, Real y, Real sum) {
  if (!x.unit->hasFma)
    return x * y + sum;
  Value factor = x.like(y).value, term = x.like(sum).value;
  return {x.unit, math::FmaOp::create(x.unit->b, x.value, factor, term)};
}

Real evaluate(ArrayRef<double> coefficients, Real x) {
  // A long chain would leave the core waiting, so it takes two terms a step.
  constexpr size_t kLongestChain = 6;
  size_t step = coefficients.size() > kLongestChain ? 2 : 1;
  Real power = step == 2 ? x * x : x;
  auto take = [&](size_t count) {
    ArrayRef<double> terms = coefficients.take_front(count);
    coefficients = coefficients.drop_front(count);
    return count == 2 ? fma(x, terms[0], terms[1]) : Real(terms[0]);
  };
  Real sum = take(coefficients.size() % step == 0 ? step : 1);
  while (!coefficients.empty())
    sum = fma(power, sum, take(step));
  return sum;
}

Real evaluate(const Fit &fit, Real x) {
  return evaluate(x.pick(fit.single, fit.twice), x);
}

Pair addExactly(Real large, Real small) {
  Real sum = large + small;
  return {sum, (large - sum) + small};
}

Pair multiplyExactly(Real x, Real y) {
  Real product = x * y;
  if (x.unit->hasFma)
    return {product, fma(x, y, -product)};
  // Dekker's method: the products of halves are exact.
  auto split = [](Real whole) -> Pair {
    Real scaled = whole * whole.pick(0x1p12 + 1, 0x1p27 + 1);
    Real high = scaled - (scaled - whole);
    return {high, whole - high};
  };
  Pair a = split(x), b = split(x.like(y));
  Real error = fma(a.high, b.low, fma(a.high, b.high, -product));
  return {product, fma(a.low, b.low, fma(a.low, b.high, error))};
}

Pair operator*(Pair x, Pair y) {
  Pair product = multiplyExactly(x.high, y.high);
  return {product.high, fma(x.low, y.high, fma(x.high, y.low, product.low))};
}

Value branchIfAny(Mask rare, Value usual, function_ref<Value()> otherwise) {
  ImplicitLocOpBuilder &b = rare.unit->b;
  if (isa<VectorType>(rare.value.getType()))
    rare.value =
        vector::ReductionOp::create(b, vector::CombiningKind::OR, rare.value);
  Value isUsual = (!rare).value;
  isUsual =
      LLVM::ExpectOp::create(b, isUsual, arith::ConstantIntOp::create(b, 1, 1));
  auto branch = scf::IfOp::create(b, usual.getType(), isUsual,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, usual);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, otherwise());
  return branch.getResult(0);
}

/// `op` in a loop over its lanes, which is less code than a call for each.
static Value repeatInEachLane(ImplicitLocOpBuilder &b, Operation *op,
                              Value any) {
  auto step = [&](OpBuilder &inner, Location loc, Value lane, ValueRange all) {
    IRMapping lanes;
    for (Value operand : op->getOperands())
      lanes.map(operand, vector::ExtractOp::create(inner, loc, operand,
                                                   OpFoldResult(lane)));
    Value scalar = inner.clone(*op, lanes)->getResult(0);
    scalar.setType(getElementTypeOrSelf(any));
    Value filled = vector::InsertOp::create(inner, loc, scalar, all[0],
                                            OpFoldResult(lane));
    scf::YieldOp::create(inner, loc, filled);
  };
  Value zero = arith::ConstantIndexOp::create(b, 0);
  Value one = arith::ConstantIndexOp::create(b, 1);
  Value count = arith::ConstantIndexOp::create(b, countLanes(any));
  return scf::ForOp::create(b, zero, count, one, any, step).getResult(0);
}

Real unlessRare(Mask rare, Real usual, Operation *op) {
  ImplicitLocOpBuilder &b = rare.unit->b;
  auto otherwise = [&] {
    if (!isa<VectorType>(usual.value.getType()))
      return Value(b.clone(*op)->getResult(0));
    // The other lanes keep their results, which then depend on no neighbour.
    Real exact = {rare.unit, repeatInEachLane(b, op, usual.value)};
    return select(rare, exact, usual).value;
  };
  return {rare.unit, branchIfAny(rare, usual.value, otherwise)};
}

} // namespace mlir::lowering
