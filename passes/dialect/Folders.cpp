#include "dialect/Dialect.h"

#include "support/Sizes.h"

namespace mlir::lowering {

OpFoldResult BindSizesOp::fold(FoldAdaptor) {
  return getStatedSizes(getSource()) ? getSource() : Value();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  RankedTensorType type = getType();
  // With two dynamic sizes, equal types do not mean equal shapes.
  bool typeIsEnough =
      type.getNumDynamicDims() <= 1 && !llvm::is_contained(type.getShape(), 0);
  std::optional<ValueRange> stated = getStatedSizes(getSource());
  if (getSource().getType() == type &&
      (typeIsEnough || (stated && llvm::equal(*stated, getSizes()))))
    return getSource();
  if (auto earlier = getSource().getDefiningOp<ReshapeOp>()) {
    getSourceMutable().assign(earlier.getSource());
    return getResult();
  }
  return {};
}

} // namespace mlir::lowering
