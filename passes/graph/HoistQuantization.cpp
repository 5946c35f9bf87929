#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "support/Builders.h"
#include "support/Encodings.h"

#include <cmath>

namespace mlir::lowering {

#define GEN_PASS_DEF_HOISTQUANTIZATION
#include "graph/Passes.h.inc"

/// True if `op` finds the very steps that `decode` reads, within its bounds.
static bool hasSameSteps(QuantizeOp op, DecodeOp decode) {
  APFloat scale(0.0F);
  auto wanted = float(op.getScale().convertToDouble());
  return decode.getEncoding() == op.getEncoding() && decode.getScale() &&
         matchPattern(decode.getScale(), m_ConstantFloat(&scale)) &&
         scale.convertToDouble() == wanted && std::isnormal(1 / wanted) &&
         std::isnormal(256 * wanted) && wanted > 0 &&
         getLiteralZero(decode.getZero()) == int64_t(op.getZero());
}

static bool undoes(QuantizeOp op, DecodeOp decode) {
  return hasSameSteps(op, decode) &&
         getByteRange(op.getEncoding()) ==
             std::pair<int64_t, int64_t>(op.getLow(), op.getHigh());
}

static int64_t clampStep(QuantizeOp op, double step) {
  return int64_t(std::min(std::max(step, double(int64_t(op.getLow()))),
                          double(int64_t(op.getHigh()))));
}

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
  // A pad or a concatenation has lost its own readers if `op` came through it.
  if (!llvm::all_of(map->getUsers(),
                    llvm::IsaPred<QuantizeOp, tensor::DimOp, PadOp, ConcatOp>))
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
  if (!bound)
    return false;
  int64_t step = clampStep(op, std::nearbyint(*bound * inverse) +
                                   double(int64_t(op.getZero())));
  isa<arith::MaximumFOp>(clamp) ? op.setLow(step) : op.setHigh(step);
  op.getSourceMutable().assign(map.getOperand(0));
  absorbLocation(op, map);
  if (map->use_empty())
    map.erase();
  return true;
}

/// Makes one of `op` and an earlier quantizing that only it reads, if all that
/// `op` does is to narrow its bounds.
static bool absorbQuantize(QuantizeOp op) {
  auto decode = op.getSource().getDefiningOp<DecodeOp>();
  auto earlier =
      decode ? decode.getSource().getDefiningOp<QuantizeOp>() : QuantizeOp();
  // NaN becomes 0 in both.
  if (!earlier || clampStep(op, 0) != 0 || !earlier->hasOneUse() ||
      !hasSameSteps(op, decode) || earlier.getScale() != op.getScale() ||
      earlier.getZero() != op.getZero() ||
      earlier.getEncoding() != op.getEncoding() ||
      earlier.getSource().getType() != op.getSource().getType() ||
      !llvm::all_of(decode->getUsers(), [&](Operation *user) {
        return user == op || isa<tensor::DimOp>(user);
      }))
    return false;
  int64_t low = clampStep(op, double(int64_t(earlier.getLow())));
  op.setHigh(clampStep(op, double(int64_t(earlier.getHigh()))));
  op.setLow(low);
  op.getSourceMutable().assign(earlier.getSource());
  absorbLocation(op, earlier);
  return true;
}

static void absorbEarlier(QuantizeOp op) {
  while (absorbClamp(op) || absorbQuantize(op))
    continue;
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
    absorbEarlier(copy);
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
                 ? cloneOnto(b, pad,
                             {quantize(pad.getSource()),
                              createByte(b, clampStep(op, double(int64_t(
                                                              op.getZero()))))})
                 : Value();
    if (auto concat = dyn_cast<ConcatOp>(producer))
      return cloneOnto(
          b, concat, llvm::map_to_vector(concat.getInputs(), [&](Value input) {
            return quantize(input);
          }));
    if (auto reshape = dyn_cast<ReshapeOp>(producer))
      if (Value source = hoist(reshape.getSource()))
        return cloneOnto(b, reshape, source);
    return {};
  }

  Value poolBytes(PoolOp pool) {
    Value result = cloneOnto(
        b, pool,
        {quantize(pool.getInput()), createByte(b, int64_t(op.getLow()))});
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
  replaceOp(b, op, cloneOnto(b, pad, {decoded, createZero(b, element)}));
}

namespace {
struct HoistQuantization : impl::HoistQuantizationBase<HoistQuantization> {
  void runOnOperation() override {
    getOperation().walk([](QuantizeOp op) {
      absorbEarlier(op);
      ImplicitLocOpBuilder b(op.getLoc(), op);
      if (Value hoisted = Quantizer{b, op}.hoist(op.getSource()))
        replaceOp(b, op, hoisted);
    });
    getOperation().walk([](DecodeOp op) {
      if (!op.getScale() || typeOf(op.getScale()).hasStaticShape())
        sinkPad(op);
    });
    if (!getOperation().isExternal())
      eraseDeadOps(getOperation().front());
  }
};
} // namespace

} // namespace mlir::lowering
