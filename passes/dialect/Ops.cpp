#include "dialect/Dialect.h"

namespace mlir::lowering {

LogicalResult verifySizes(Operation *op) {
  size_t given = cast<SizedOp>(op).getSizes().size();
  for (Type type : op->getResultTypes()) {
    size_t needed = cast<ShapedType>(type).getNumDynamicDims();
    if (given != needed)
      return op->emitOpError()
             << "needs one size for each dynamic dimension of " << type
             << ", but has " << given;
  }
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  RankedTensorType type = getType();
  // With two dynamic sizes, equal types do not mean equal shapes.
  if (getSource().getType() == type && type.getNumDynamicDims() <= 1 &&
      !llvm::is_contained(type.getShape(), 0))
    return getSource();
  if (auto earlier = getSource().getDefiningOp<ReshapeOp>()) {
    getSourceMutable().assign(earlier.getSource());
    return getResult();
  }
  return {};
}

LogicalResult KernelOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody().front().getTerminator());
  if (!yield || yield.getOperandTypes() != getResultTypes())
    return emitOpError("must yield values of its result types");
  return success();
}

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom(*this, getCalleeAttr()))
    return emitOpError() << "calls the unknown kernel " << getCalleeAttr();
  return success();
}

} // namespace mlir::lowering
