#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_EMULATEHALVES
#include "graph/Passes.h.inc"

static bool isHalf(Type type) { return type.isF16() || type.isBF16(); }

namespace {

/// Converts between f32 and the bits of a half, in i32 arithmetic. LLVM would
/// call helpers for this that the loading process may not have.
class Converter {
public:
  explicit Converter(ImplicitLocOpBuilder &b) : b(b) {}

  Value decode(Value stored, Type half) {
    Value bits = arith::ExtUIOp::create(b, b.getI32Type(), stored);
    if (half.isBF16())
      return toFloat(apply<arith::ShLIOp>(bits, 16));
    Value magnitude = apply<arith::AndIOp>(bits, 0x7fff);
    Value moved = apply<arith::ShLIOp>(magnitude, kExtraFractionBits);
    // Multiplying corrects the exponent's bias, and normalises subnormals.
    Value finite = toBits(arith::MulFOp::create(
        b, toFloat(moved), createFloat(b, b.getF32Type(), 0x1p112)));
    Value value = ifBelow(magnitude, kF16Infinity, finite,
                          apply<arith::OrIOp>(moved, kF32Infinity));
    Value sign = apply<arith::ShLIOp>(apply<arith::AndIOp>(bits, 0x8000), 16);
    return toFloat(arith::OrIOp::create(b, value, sign));
  }

  Value encode(Value value, Type half) {
    Value bits = toBits(value);
    Value magnitude = apply<arith::AndIOp>(bits, 0x7fffffff);
    Value rounded =
        half.isBF16() ? dropBits(magnitude, 16) : roundToF16(magnitude);
    rounded = ifBelow(magnitude, kF32Infinity + 1, rounded, number(kNan));
    Value sign = apply<arith::AndIOp>(apply<arith::ShRUIOp>(bits, 16), 0x8000);
    return arith::TruncIOp::create(b, b.getI16Type(),
                                   arith::OrIOp::create(b, rounded, sign));
  }

private:
  static constexpr int kExtraFractionBits = 13;
  static constexpr int kF16Infinity = 0x7c00, kF32Infinity = 0x7f800000;
  /// In both formats.
  static constexpr int kNan = 0x7fc0;

  static constexpr int bitsOfPower(int exponent) {
    return (127 + exponent) << 23;
  }

  Value roundToF16(Value magnitude) {
    // The last place of 0.5 is that of f16's subnormals, so adding it rounds.
    Value sum = arith::AddFOp::create(b, toFloat(magnitude),
                                      createFloat(b, b.getF32Type(), 0.5));
    Value subnormal = apply<arith::SubIOp>(toBits(sum), bitsOfPower(-1));
    Value normal = dropBits(apply<arith::SubIOp>(magnitude, bitsOfPower(-15)),
                            kExtraFractionBits);
    return ifBelow(magnitude, bitsOfPower(-14), subnormal,
                   apply<arith::MinUIOp>(normal, kF16Infinity));
  }

  /// Shifts right, rounding to the nearest and on a tie to even.
  Value dropBits(Value bits, int count) {
    Value isOdd = apply<arith::AndIOp>(apply<arith::ShRUIOp>(bits, count), 1);
    Value raised = apply<arith::AddIOp>(bits, (1 << (count - 1)) - 1);
    return apply<arith::ShRUIOp>(arith::AddIOp::create(b, raised, isOdd),
                                 count);
  }

  Value ifBelow(Value bits, int limit, Value then, Value otherwise) {
    Value isBelow = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, bits,
                                          number(limit));
    return arith::SelectOp::create(b, isBelow, then, otherwise);
  }

  template <typename Op> Value apply(Value lhs, int rhs) {
    return Op::create(b, lhs, number(rhs));
  }

  Value number(int value) { return arith::ConstantIntOp::create(b, value, 32); }
  Value toBits(Value x) {
    return arith::BitcastOp::create(b, b.getI32Type(), x);
  }
  Value toFloat(Value x) {
    return arith::BitcastOp::create(b, b.getF32Type(), x);
  }

  ImplicitLocOpBuilder &b;
};

struct HalfOp {
  Operation *op;
  /// As they were before any was changed.
  SmallVector<Type> operandTypes;
  Type resultType;
};

} // namespace

static Value convertFloat(ImplicitLocOpBuilder &b, Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (type.isF32())
    return arith::TruncFOp::create(b, type, value);
  return arith::ExtFOp::create(b, type, value);
}

/// Does a scalar op's work in f32, between values that are now i16.
static void computeInF32(const HalfOp &half) {
  Operation *op = half.op;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Converter converter(b);
  SmallVector<Value> operands(op->getOperands());
  for (auto [operand, type] : llvm::zip_equal(operands, half.operandTypes))
    if (isHalf(type))
      operand = converter.decode(operand, type);

  Type type = isHalf(half.resultType) ? b.getF32Type() : half.resultType;
  Value result;
  if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    result = convertFloat(b, operands[0], type);
  } else {
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    result = copy->getResult(0);
    result.setType(type);
  }
  if (isHalf(half.resultType))
    result = converter.encode(result, half.resultType);
  op->replaceAllUsesWith(ValueRange(result));
  op->erase();
}

static void storeAsBits(func::FuncOp function) {
  Type i16 = IntegerType::get(function.getContext(), 16);
  function.walk([&](arith::ConstantOp op) {
    if (!isHalf(getElementTypeOrSelf(op.getType())))
      return;
    if (auto scalar = dyn_cast<FloatAttr>(op.getValue()))
      op.setValueAttr(
          IntegerAttr::get(i16, scalar.getValue().bitcastToAPInt()));
    else
      op.setValueAttr(cast<DenseElementsAttr>(op.getValue()).bitcast(i16));
  });
  AttrTypeReplacer replacer;
  replacer.addReplacement(
      [&](FloatType type) -> Type { return isHalf(type) ? i16 : type; });
  replacer.recursivelyReplaceElementsIn(function, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  function.setType(
      cast<FunctionType>(replacer.replace(function.getFunctionType())));
}

namespace {
struct EmulateHalves : impl::EmulateHalvesBase<EmulateHalves> {
  void runOnOperation() override {
    SmallVector<HalfOp> computing;
    getOperation().walk([&](Operation *op) {
      if (op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1 &&
          !isa<arith::SelectOp, arith::BitcastOp>(op) &&
          (llvm::any_of(op->getOperandTypes(), isHalf) ||
           isHalf(op->getResult(0).getType())))
        computing.push_back({op, llvm::to_vector(op->getOperandTypes()),
                             op->getResult(0).getType()});
    });
    storeAsBits(getOperation());
    llvm::for_each(computing, computeInF32);
  }
};
} // namespace

} // namespace mlir::lowering
