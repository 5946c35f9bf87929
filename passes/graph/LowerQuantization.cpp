#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/Encodings.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERQUANTIZATION
#include "graph/Passes.h.inc"

static Value lowerQuantize(ImplicitLocOpBuilder &b, QuantizeOp op) {
  // Adding this rounds to a whole number, and leaves it in the low bits.
  constexpr double kShifter = 0x1.8p23;
  auto compute = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    auto number = [&](double value) {
      return createFloat(b, b.getF32Type(), value);
    };
    auto zero = int64_t(op.getZero());
    Value steps = arith::MulFOp::create(
        b, x[0], number(1 / op.getScale().convertToDouble()));
    // NaN is to become 0, as in eager. That costs nothing if 0 is the bound.
    Value isNumber =
        op.getLow() == 0
            ? Value()
            : arith::CmpFOp::create(b, arith::CmpFPredicate::ORD, steps, steps);
    Value least = number(double(int64_t(op.getLow()) - zero));
    steps = arith::SelectOp::create(
        b, arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, steps, least),
        steps, least);
    steps = arith::MinimumFOp::create(
        b, steps, number(double(int64_t(op.getHigh()) - zero)));
    // An odd zero point would send ties the other way.
    steps =
        arith::AddFOp::create(b, steps, number(kShifter + double(zero & ~1)));
    if (zero & 1)
      steps = arith::AddFOp::create(b, steps, number(1));
    Value bits = arith::BitcastOp::create(b, b.getI32Type(), steps);
    if (isNumber)
      bits = arith::SelectOp::create(b, isNumber, bits,
                                     createInteger(b, b.getI32Type(), 0));
    return arith::TruncIOp::create(b, b.getI8Type(), bits);
  };
  Input input = {op.getSource(),
                 getLoops(b.getContext(), op.getType().getRank())};
  return createMap(b, getSizes(b, op), b.getI8Type(), input, compute)
      .getResult(0);
}

static Value lowerDecode(ImplicitLocOpBuilder &b, DecodeOp op) {
  SmallVector<AffineExpr> loops =
      getLoops(b.getContext(), op.getType().getRank());
  SmallVector<Input> inputs = {{op.getSource(), loops}};
  for (Value blocks : {Value(op.getZero()), Value(op.getScale())})
    if (blocks)
      inputs.push_back(
          readBlocks(blocks, op.getSource().getType().getShape(), loops));
  Type element = op.getType().getElementType();
  Type wide = op.getScale() ? getElementTypeOrSelf(op.getScale())
                            : Type(b.getF32Type());
  auto compute = [&](ImplicitLocOpBuilder &b, ValueRange x) {
    Value value =
        createConversion(b, x[0], wide, op.getEncoding() == Encoding::U8);
    if (op.getZero())
      value = arith::SubFOp::create(b, value, createConversion(b, x[1], wide));
    if (op.getScale())
      value = arith::MulFOp::create(b, value, x[inputs.size() - 1]);
    return createConversion(b, value, element);
  };
  linalg::GenericOp map =
      createMap(b, getSizes(b, op), element, inputs, compute);
  markWidening(map);
  return map.getResult(0);
}

static Value lowerUnpack(ImplicitLocOpBuilder &b, UnpackNibblesOp op) {
  Size count = b.getIndexAttr(op.getType().getNumElements());
  auto compute = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    auto number = [&](int64_t value) {
      return createInteger(b, b.getI8Type(), value);
    };
    Value position = arith::IndexCastOp::create(b, b.getI8Type(),
                                                linalg::IndexOp::create(b, 0));
    Value isHigh = arith::TruncIOp::create(b, b.getI1Type(), position);
    Value high = arith::SelectOp::create(
        b, isHigh, x[0], arith::ShLIOp::create(b, x[0], number(4)));
    return arith::ShRSIOp::create(b, high, number(4));
  };
  Input bytes = {op.getSource(), {b.getAffineDimExpr(0).floorDiv(2)}};
  linalg::GenericOp map = createMap(b, count, b.getI8Type(), bytes, compute);
  markWidening(map);
  return createReshape(b, map.getResult(0), getSizes(b, op));
}

namespace {
struct LowerQuantization : impl::LowerQuantizationBase<LowerQuantization> {
  void runOnOperation() override {
    lowerEach(getOperation(), lowerQuantize);
    lowerEach(getOperation(), lowerUnpack);
    getOperation().walk([](DecodeOp op) {
      ImplicitLocOpBuilder b(op.getLoc(), op);
      if (!op.getFactor())
        replaceOp(b, op, lowerDecode(b, op));
    });
  }
};
} // namespace

} // namespace mlir::lowering
