// The composite that lowering/stablehlo/numerics/fourier_kernel.py writes.

#include "graph/Composite.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "support/Builders.h"

namespace mlir::lowering {

/// Whether the kernel is better than the body for a `length` of i64. Its time
/// grows with the largest prime factor, and its scratch with the length.
static Value suitsKernel(ImplicitLocOpBuilder &b, Value length, bool isHalved) {
  constexpr int64_t kLongest = 1 << 16, kLargestFactor = 61;
  auto number = [&](int64_t value) {
    return createInteger(b, length.getType(), value);
  };
  auto remainder = [&](Value x, Value y) {
    return b.createOrFold<arith::RemUIOp>(x, y);
  };
  auto multiply = [&](Value x, Value y) {
    return b.createOrFold<arith::MulIOp>(x, y);
  };
  Value bounded = b.createOrFold<arith::MinUIOp>(
      b.createOrFold<arith::MaxUIOp>(length, number(1)), number(kLongest));
  // A length without large factors divides the 16th power of their factorial.
  Value rest = number(1);
  for (int64_t factor = 2; factor <= kLargestFactor; factor += 4)
    rest = remainder(multiply(rest, number(factor * (factor + 1) *
                                           (factor + 2) * (factor + 3))),
                     bounded);
  for (int64_t power = 1; power < kLongest; power *= 16)
    rest = remainder(multiply(rest, rest), bounded);
  Value faults = b.createOrFold<arith::OrIOp>(
      rest, b.createOrFold<arith::XOrIOp>(length, bounded));
  faults = b.createOrFold<arith::OrIOp>(
      faults, remainder(length, number(isHalved ? 2 : 1)));
  return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, faults,
                                       number(0));
}

static Value createKernel(ImplicitLocOpBuilder &b, Composite fourier,
                          int64_t axis, int64_t resultAxis) {
  bool isHalved = fourier.flag("halved"), isInverse = fourier.flag("inverse");
  Value roots = fourier.operand("roots");
  Size length = getSizes(b, roots)[1];
  Sizes source = getSizes(b, fourier.input()), sizes(3, source[3 - axis]);
  sizes[0] = source[0];
  sizes[resultAxis] = length;
  if (isHalved && !isInverse)
    sizes[resultAxis] = divideCeil(b, add(b, length, 1), 2);
  Sizes flat = sizes;
  if (!isHalved || !isInverse) {
    flat[2] = multiply(b, flat[2], 2);
    sizes.push_back(b.getIndexAttr(2));
  }
  RankedTensorType type = getTensorType(flat, fourier.type().getElementType());
  Value result = FourierOp::create(
      b, type, fourier.input(), fourier.operand("imag"), roots, axis,
      resultAxis, isInverse, isHalved, getDynamicSizes(b, type, flat));
  return createCast(b, createReshape(b, result, sizes), fourier.type());
}

Value expandFourier(ImplicitLocOpBuilder &b, CompositeOp op,
                    Expanding &expanding) {
  Composite fourier(op, expanding);
  auto axis = fourier.get<IntegerAttr>("axis");
  auto resultAxis = fourier.get<IntegerAttr>("result_axis");
  if (op.getVersion() != 1 || !axis || !resultAxis || !fourier.operand("roots"))
    return {};
  auto create = [&] {
    return createKernel(b, fourier, axis.getInt(), resultAxis.getInt());
  };
  if (fourier.flag("direct"))
    return create();

  Value length = b.createOrFold<arith::IndexCastOp>(
      b.getI64Type(), toValue(b, getSizes(b, fourier.operand("roots"))[1]));
  Value suits = suitsKernel(b, length, fourier.flag("halved"));
  if (std::optional<int64_t> known = getConstantIntValue(suits))
    return *known ? create() : Value();
  auto branch = scf::IfOp::create(b, fourier.type(), suits,
                                  /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, create());
  b.setInsertionPointToStart(branch.elseBlock());
  auto general = cast<CompositeOp>(b.clone(*op));
  // No kernel takes this version, so its body will replace it.
  general.setVersion(0);
  scf::YieldOp::create(b, general.getResults());
  return branch.getResult(0);
}

} // namespace mlir::lowering
