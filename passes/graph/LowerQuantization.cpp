#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "support/Builders.h"
#include "support/Encodings.h"

#include <cmath>

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERQUANTIZATION
#include "graph/Passes.h.inc"

/// The number in all of `scalar`, which is of the body of `op`, if it is known.
static std::optional<float> findNumber(linalg::GenericOp op, Value scalar) {
  if (auto argument = dyn_cast<BlockArgument>(scalar);
      argument && argument.getOwner() == op.getBody())
    scalar = op.getMatchingOpOperand(argument)->get();
  for (linalg::GenericOp view;
       (view = scalar.getDefiningOp<linalg::GenericOp>()) && isView(view);)
    scalar = view.getInputs().front();
  APFloat number(0.0F);
  if (!matchPattern(scalar, m_ConstantFloat(&number)) || number.isNaN())
    return std::nullopt;
  return number.convertToFloat();
}

/// Turns a ReLU or another clamp before `op` into narrower bounds. Rounding
/// keeps the order, so the result is the same.
static bool absorbClamp(QuantizeOp op) {
  auto map = op.getSource().getDefiningOp<linalg::GenericOp>();
  auto inverse = float(1 / op.getScale().convertToDouble());
  if (!map || map.getBody()->getOperations().size() != 2 ||
      !map.isAllParallelLoops() || !std::isnormal(inverse) || inverse < 0)
    return false;
  Operation *clamp = &map.getBody()->front();
  if (!isa<arith::MaximumFOp, arith::MinimumFOp>(clamp) ||
      !map.getBody()->back().getOperand(0).getDefiningOp() ||
      clamp->getOperand(0) != map.getBody()->getArgument(0) ||
      !map.getIndexingMapsArray().front().isIdentity() ||
      !map.getIndexingMapsArray().back().isIdentity() ||
      map.getOperand(0).getType() != op.getSource().getType())
    return false;
  std::optional<float> bound = findNumber(map, clamp->getOperand(1));
  auto low = double(int64_t(op.getLow())), high = double(int64_t(op.getHigh()));
  if (!bound || low > high)
    return false;
  auto step = int64_t(std::clamp(std::nearbyint(*bound * inverse) +
                                     double(int64_t(op.getZero())),
                                 low, high));
  isa<arith::MaximumFOp>(clamp) ? op.setLow(step) : op.setHigh(step);
  op.getSourceMutable().assign(map.getOperand(0));
  absorbLocation(op, map);
  return true;
}

static Value lowerQuantize(ImplicitLocOpBuilder &b, QuantizeOp op) {
  while (absorbClamp(op))
    b.setLoc(op.getLoc());
  // Adding this rounds to a whole number, and leaves it in the low bits.
  constexpr double kShifter = 0x1.8p23;
  auto compute = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    auto number = [&](double value) {
      return createFloat(b, b.getF32Type(), value);
    };
    auto zero = int64_t(op.getZero());
    Value steps = arith::MulFOp::create(
        b, x[0], number(1 / op.getScale().convertToDouble()));
    steps = arith::MaximumFOp::create(
        b, steps, number(double(int64_t(op.getLow()) - zero)));
    steps = arith::MinimumFOp::create(
        b, steps, number(double(int64_t(op.getHigh()) - zero)));
    // An odd zero point would send ties the other way.
    steps =
        arith::AddFOp::create(b, steps, number(kShifter + double(zero & ~1)));
    if (zero & 1)
      steps = arith::AddFOp::create(b, steps, number(1));
    return arith::TruncIOp::create(
        b, b.getI8Type(), arith::BitcastOp::create(b, b.getI32Type(), steps));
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
      value = arith::MulFOp::create(b, value, x.drop_back().back());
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
    if (!getOperation().isExternal())
      eraseDeadOps(getOperation().front());
  }
};
} // namespace

} // namespace mlir::lowering
