#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "support/Builders.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_EMULATESMALLFLOATS
#include "graph/Passes.h.inc"

namespace {

struct SmallOp {
  Operation *op;
  /// As they were before any was changed.
  SmallVector<Type> operandTypes;
  Type resultType;
};

} // namespace

/// Does a scalar op's work in f32, between values that are now integers.
static void computeInF32(const SmallOp &small) {
  Operation *op = small.op;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  SmallVector<Value> operands(op->getOperands());
  for (auto [operand, type] : llvm::zip_equal(operands, small.operandTypes))
    if (isSmallFloat(type))
      operand = decodeFloat(b, operand, type);

  Type type =
      isSmallFloat(small.resultType) ? b.getF32Type() : small.resultType;
  Value result;
  if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    result = createConversion(b, operands[0], type);
  } else {
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    result = copy->getResult(0);
    result.setType(type);
  }
  if (isSmallFloat(small.resultType))
    result = encodeFloat(b, result, small.resultType);
  op->replaceAllUsesWith(ValueRange(result));
  op->erase();
}

static Type getBitsType(Type small) {
  return IntegerType::get(small.getContext(), small.getIntOrFloatBitWidth());
}

static void storeAsBits(func::FuncOp function) {
  function.walk([&](arith::ConstantOp op) {
    Type element = getElementTypeOrSelf(op.getType());
    if (!isSmallFloat(element))
      return;
    Type bits = getBitsType(element);
    if (auto scalar = dyn_cast<FloatAttr>(op.getValue()))
      op.setValueAttr(
          IntegerAttr::get(bits, scalar.getValue().bitcastToAPInt()));
    else
      op.setValueAttr(cast<DenseElementsAttr>(op.getValue()).bitcast(bits));
  });
  AttrTypeReplacer replacer;
  replacer.addReplacement([](FloatType type) -> Type {
    return isSmallFloat(type) ? getBitsType(type) : type;
  });
  replacer.recursivelyReplaceElementsIn(function, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  function.setType(
      cast<FunctionType>(replacer.replace(function.getFunctionType())));
}

namespace {
struct EmulateSmallFloats : impl::EmulateSmallFloatsBase<EmulateSmallFloats> {
  void runOnOperation() override {
    SmallVector<SmallOp> computing;
    getOperation().walk([&](Operation *op) {
      if (op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1 &&
          !isa<arith::SelectOp, arith::BitcastOp>(op) &&
          (llvm::any_of(op->getOperandTypes(), isSmallFloat) ||
           isSmallFloat(op->getResult(0).getType())))
        computing.push_back({op, llvm::to_vector(op->getOperandTypes()),
                             op->getResult(0).getType()});
    });
    storeAsBits(getOperation());
    for (const SmallOp &small : computing)
      computeInF32(small);
  }
};
} // namespace

} // namespace mlir::lowering
