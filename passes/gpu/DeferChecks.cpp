#include "gpu/Passes.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_DEFERCHECKS
#include "gpu/Passes.h.inc"

/// The load of the flag that `check` alone needs, if there is one.
static memref::LoadOp findFlag(AssertOp check) {
  auto isSet = check.getCondition().getDefiningOp<arith::CmpIOp>();
  if (!isSet || !isSet->hasOneUse() ||
      isSet.getPredicate() != arith::CmpIPredicate::ne ||
      !isZeroInteger(isSet.getRhs()))
    return {};
  auto flag = isSet.getLhs().getDefiningOp<memref::LoadOp>();
  bool isFlag = flag && flag->hasOneUse() &&
                flag->getBlock() == check->getBlock() &&
                flag.getType().isInteger(8) && flag.getIndices().size() == 1;
  return isFlag ? flag : nullptr;
}

namespace {
struct DeferChecks : impl::DeferChecksBase<DeferChecks> {
  void runOnOperation() override {
    getOperation().walk([](AssertOp check) {
      memref::LoadOp flag = findFlag(check);
      if (!flag)
        return;
      ImplicitLocOpBuilder b(check.getLoc(), flag);
      ExpectOp::create(b, flag.getMemRef(), flag.getIndices().front(),
                       check.getMessageAttr());
      Operation *isSet = check.getCondition().getDefiningOp();
      check.erase();
      isSet->erase();
      flag.erase();
    });
  }
};
} // namespace

} // namespace mlir::lowering
