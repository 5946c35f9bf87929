#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "support/Builders.h"
#include "support/Encodings.h"
#include "support/SmallFloats.h"

#include <cmath>

namespace mlir::lowering {

#define GEN_PASS_DEF_HOISTQUANTIZATION
#include "graph/Passes.h.inc"

/// True if `op` gives back the very bytes that `decode` reads.
static bool undoes(QuantizeOp op, DecodeOp decode) {
  APFloat scale(0.0F);
  auto wanted = float(op.getScale().convertToDouble());
  return decode.getEncoding() == op.getEncoding() && decode.getScale() &&
         matchPattern(decode.getScale(), m_ConstantFloat(&scale)) &&
         scale.convertToDouble() == wanted && std::isnormal(1 / wanted) &&
         std::isnormal(256 * wanted) && wanted > 0 &&
         getLiteralZero(decode.getZero()) == int64_t(op.getZero()) &&
         getByteRange(op.getEncoding()) ==
             std::pair<int64_t, int64_t>(op.getLow(), op.getHigh());
}

/// True if all that reads the elements of `tensor` quantizes them like `op`.
static bool isOnlyQuantized(Value tensor, QuantizeOp op) {
  return llvm::all_of(tensor.getUsers(), [&](Operation *user) {
    auto other = dyn_cast<QuantizeOp>(user);
    return other ? other.getProperties() == op.getProperties()
                 : isa<tensor::DimOp>(user);
  });
}

static Value createByte(ImplicitLocOpBuilder &b, int64_t value) {
  return createInteger(b, RankedTensorType::get({}, b.getI8Type()), value);
}

/// Rounding keeps the order, and bytes hold no NaN that a maximum would spread.
static bool isMaximumOfBytes(PoolOp pool, QuantizeOp op) {
  auto decode = pool.getInput().getDefiningOp<DecodeOp>();
  return pool.getCombiner() == arith::MaximumFOp::getOperationName() &&
         matchPattern(pool.getInit(), m_NegInfFloat()) && decode &&
         undoes(op, decode);
}

namespace {

/// Quantizes tensors as one op does, each as early as it can.
struct Quantizer {
  ImplicitLocOpBuilder &b;
  QuantizeOp op;

  Value quantize(Value tensor) {
    if (Value hoisted = hoist(tensor))
      return hoisted;
    auto copy = cast<QuantizeOp>(b.clone(*op));
    copy.getSourceMutable().assign(tensor);
    copy.getResult().setType(typeOf(tensor).clone(b.getI8Type()));
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(copy);
    copy.getSizesMutable().assign(
        getDynamicSizes(b, typeOf(tensor), getSizes(b, tensor)));
    return copy;
  }

  /// Null if the quantizing cannot come before the op that gives `tensor`.
  Value hoist(Value tensor) {
    Operation *producer = tensor.getDefiningOp();
    if (auto decode = dyn_cast_if_present<DecodeOp>(producer))
      return undoes(op, decode)
                 ? createCast(b, decode.getSource(),
                              typeOf(tensor).clone(b.getI8Type()))
                 : Value();
    if (!producer || producer->getBlock() != op->getBlock() ||
        !(tensor.hasOneUse() || isOnlyQuantized(tensor, op)))
      return {};
    if (auto pool = dyn_cast<PoolOp>(producer))
      return isMaximumOfBytes(pool, op) ? poolBytes(pool) : Value();
    if (auto pad = dyn_cast<PadOp>(producer))
      return matchPattern(pad.getValue(), m_AnyZeroFloat()) &&
                     std::isnormal(float(op.getScale().convertToDouble()))
                 ? moveBytes(pad, {quantize(pad.getSource()), quantizeZero()})
                 : Value();
    if (auto concat = dyn_cast<ConcatOp>(producer))
      return moveBytes(
          concat, llvm::map_to_vector(concat.getInputs(), [&](Value input) {
            return quantize(input);
          }));
    if (auto reshape = dyn_cast<ReshapeOp>(producer))
      if (Value source = hoist(reshape.getSource()))
        return moveBytes(reshape, source);
    return {};
  }

  Value quantizeZero() {
    return createByte(
        b, std::min<int64_t>(std::max<int64_t>(op.getZero(), op.getLow()),
                             op.getHigh()));
  }

  /// A copy of `mover` that has `bytes` as its first operands.
  Value moveBytes(Operation *mover, ValueRange bytes) {
    Operation *copy = b.clone(*mover);
    copy->setOperands(0, bytes.size(), bytes);
    Value result = copy->getResult(0);
    result.setType(withElement(result, b.getI8Type()));
    return result;
  }

  Value poolBytes(PoolOp pool) {
    Value result = moveBytes(
        pool, {quantize(pool.getInput()), createByte(b, int64_t(op.getLow()))});
    result.getDefiningOp<PoolOp>().setCombiner(
        op.getEncoding() == Encoding::U8 ? arith::MaxUIOp::getOperationName()
                                         : arith::MaxSIOp::getOperationName());
    return result;
  }
};

} // namespace

/// Decodes the source of a pad with the zero point, and pads that with zeros.
static void sinkPad(DecodeOp op) {
  auto pad = op.getSource().getDefiningOp<PadOp>();
  std::optional<int64_t> zero = getLiteralZero(op.getZero());
  APInt filler;
  APFloat scale(0.0F);
  if (!pad || !zero || !matchPattern(pad.getValue(), m_ConstantInt(&filler)) ||
      filler.getZExtValue() != uint8_t(*zero) || !op.getScale() ||
      typeOf(op.getScale()).getNumElements() != 1 ||
      !matchPattern(op.getScale(), m_ConstantFloat(&scale)) ||
      !scale.isFinite() || scale.isNegative())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Type element = op.getType().getElementType();
  RankedTensorType type = pad.getSource().getType().clone(element);
  SmallVector<Value> sizes =
      getDynamicSizes(b, type, getSizes(b, pad.getSource()));
  Value decoded = DecodeOp::create(
      b, type, pad.getSource(), op.getEncoding(), op.getZero(), op.getScale(),
      /*sums=*/Value(), /*factor=*/false, /*packed=*/false, sizes);
  Value zeros = createZero(b, element);
  auto padded = cast<PadOp>(b.clone(*pad));
  padded->setOperands(0, 2, {decoded, zeros});
  padded.getResult().setType(pad.getType().clone(element));
  replaceOp(b, op, padded);
}

namespace {
struct HoistQuantization : impl::HoistQuantizationBase<HoistQuantization> {
  void runOnOperation() override {
    getOperation().walk([](QuantizeOp op) {
      ImplicitLocOpBuilder b(op.getLoc(), op);
      if (Value hoisted = Quantizer{b, op}.hoist(op.getSource()))
        replaceOp(b, op, hoisted);
    });
    getOperation().walk([](DecodeOp op) {
      if (!op.getScale() || typeOf(op.getScale()).hasStaticShape())
        sinkPad(op);
    });
  }
};
} // namespace

} // namespace mlir::lowering
