#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "support/Builders.h"
#include "support/HalfPrecision.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_EMULATEHALFPRECISION
#include "graph/Passes.h.inc"

namespace {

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
static void computeInF32(const HalfOp &half, HalfConversion how) {
  Operation *op = half.op;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  SmallVector<Value> operands(op->getOperands());
  for (auto [operand, type] : llvm::zip_equal(operands, half.operandTypes))
    if (isHalf(type))
      operand = decodeHalf(b, operand, type, how);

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
    result = encodeHalf(b, result, half.resultType, how);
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
struct EmulateHalfPrecision
    : impl::EmulateHalfPrecisionBase<EmulateHalfPrecision> {
  using Base::Base;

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
    for (const HalfOp &half : computing) {
      bool isOnHost =
          isa<func::FuncOp, LoopOp, scf::IfOp>(half.op->getParentOp());
      computeInF32(half, native && !isOnHost ? HalfConversion::Native
                                             : HalfConversion::Integers);
    }
  }
};
} // namespace

} // namespace mlir::lowering
