#include "schedule/Defaults.h"

#include "support/Sizes.h"

namespace mlir::lowering {

RowScheduleAttr selectResample(ResampleOp op, TargetAttr target) {
  RankedTensorType type = op.getType();
  bool isAcrossRows = int64_t(op.getAxis()) == type.getRank() - 1;
  // The sums of a register of bytes fill four. Floats take several registers
  // to hide their latency, but fewer where each lane needs a row in the cache.
  int64_t lanes = target.getVectorBits() / type.getElementTypeBitWidth();
  if (type.getElementTypeBitWidth() >= 32)
    lanes *= isAcrossRows ? 2 : 4;
  int64_t length =
      std::max<int64_t>(estimateElements(type.getShape().back()), 1);
  return RowScheduleAttr::get(
      op.getContext(),
      isAcrossRows ? lanes : llvm::divideCeilSigned(kTaskElements, length),
      lanes);
}

} // namespace mlir::lowering
