// A pass plug-in: clipping twice to one limit is the same as clipping once.

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

static bool isClip(Operation *op) {
  return op && op->getName().getStringRef() == "lowering.composite" &&
         op->getAttrOfType<StringAttr>("name") == "acme.clip";
}

namespace {
struct FoldClips : PassWrapper<FoldClips, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FoldClips)

  StringRef getArgument() const override { return "acme-fold-clips"; }

  void runOnOperation() override {
    getOperation()->walk([](Operation *op) {
      if (!isClip(op))
        return;
      Operation *earlier = op->getOperand(0).getDefiningOp();
      if (!isClip(earlier) ||
          earlier->getAttr("settings") != op->getAttr("settings"))
        return;
      op->replaceAllUsesWith(earlier);
      op->erase();
    });
  }
};
} // namespace

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "acme", "1.0",
          [] { PassRegistration<FoldClips>(); }};
}
