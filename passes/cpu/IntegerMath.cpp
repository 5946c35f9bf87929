#include "cpu/IntegerMath.h"

#include "mlir/IR/Matchers.h"
#include "support/Builders.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

static Value resize(ImplicitLocOpBuilder &b, Value x, unsigned width,
                    bool isUnsigned) {
  Type type = withElement(x, b.getIntegerType(width));
  unsigned present = getElementTypeOrSelf(x).getIntOrFloatBitWidth();
  if (present == width)
    return x;
  if (present > width)
    return arith::TruncIOp::create(b, type, x);
  if (isUnsigned)
    return arith::ExtUIOp::create(b, type, x);
  return arith::ExtSIOp::create(b, type, x);
}

Value expandDivision(Operation *op, Arithmetic &unit) {
  ImplicitLocOpBuilder &b = unit.b;
  Value x = op->getOperand(0), y = op->getOperand(1);
  auto element = dyn_cast<IntegerType>(getElementTypeOrSelf(x));
  if (!element || !isa<VectorType>(x.getType()) ||
      matchPattern(y, m_Constant()))
    return {};
  bool isUnsigned = isa<arith::DivUIOp, arith::RemUIOp>(op);
  unsigned width = element.getWidth();

  // With more bits than the integers, no quotient rounds to a whole number.
  Type floats = withElement(x, width <= 16 ? b.getF32Type() : b.getF64Type());
  Value dividend = resize(b, x, 32, isUnsigned);
  Value divisor = resize(b, y, 32, isUnsigned);
  Real ratio = {&unit, arith::SIToFPOp::create(b, floats, dividend)};
  ratio = ratio / Real(&unit, arith::SIToFPOp::create(b, floats, divisor));
  Value result = arith::FPToSIOp::create(b, dividend.getType(), ratio.value);
  if (isa<arith::RemSIOp, arith::RemUIOp>(op))
    result = arith::SubIOp::create(b, dividend,
                                   arith::MulIOp::create(b, result, divisor));
  result = resize(b, result, width, isUnsigned);
  if (width + isUnsigned <= 32)
    return result;

  // Of signed numbers this range is half, which keeps -2^31 / -1 out.
  Bits offset = literal({&unit, x}, isUnsigned ? 0 : 1 << 30);
  Value both = arith::OrIOp::create(b, (Bits{&unit, x} + offset).value,
                                    (Bits{&unit, y} + offset).value);
  Value isLarge = arith::CmpIOp::create(b, arith::CmpIPredicate::ugt, both,
                                        literal(offset, INT32_MAX).value);
  return branchIfAny({&unit, isLarge}, result,
                     [&] { return b.clone(*op)->getResult(0); });
}

Value expandWideConversion(Operation *op, Arithmetic &unit) {
  auto wide = isa<arith::TruncIOp>(op)
                  ? op->getOperand(0).getDefiningOp<arith::FPToSIOp>()
                  : dyn_cast<arith::FPToSIOp>(op);
  if (!wide || !isa<VectorType>(wide.getType()) ||
      !getElementTypeOrSelf(wide).isInteger(64))
    return {};
  ImplicitLocOpBuilder &b = unit.b;
  unsigned width =
      getElementTypeOrSelf(op->getResult(0)).getIntOrFloatBitWidth();
  auto convert = [&](Type element) {
    Value whole =
        arith::FPToSIOp::create(b, withElement(wide, element), wide.getIn());
    return resize(b, whole, width, /*isUnsigned=*/false);
  };
  Value usual = convert(b.getI32Type());
  return branchIfAny(!(abs({&unit, wide.getIn()}) < 0x1p31), usual,
                     [&] { return convert(b.getI64Type()); });
}

} // namespace mlir::lowering
