#include "abi/Passes.h"

#include "abi/Functions.h"
#include "abi/Polls.h"
#include "lowering_abi.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/DialectConversion.h"
#include "support/Target.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_APPLYABI
#include "abi/Passes.h.inc"

/// Turns loops and branches into blocks, from any of which a failure can
/// return.
static LogicalResult flatten(Operation *function) {
  RewritePatternSet patterns(function->getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  ConversionTarget target(*function->getContext());
  target.addIllegalDialect<scf::SCFDialect>();
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  return applyPartialConversion(function, target, std::move(patterns));
}

namespace {

struct ApplyAbi : impl::ApplyAbiBase<ApplyAbi> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto manifest = module->getAttrOfType<DictionaryAttr>(kManifestAttr);
    auto checks = manifest ? manifest.getAs<ArrayAttr>("checks") : nullptr;
    if (!checks) {
      emitError(module.getLoc(), "the module has no manifest: run "
                                 "lowering-record-manifest first");
      return signalPassFailure();
    }

    bool hasMain = module.lookupSymbol("main");
    LLVMTypeConverter types(&getContext());
    Externals externals;
    for (auto function : module.getOps<func::FuncOp>())
      if (function->hasAttr(kSymbolAttr))
        externals[function.getName()] = function->getAttrDictionary();
    DenseSet<Attribute> declared;
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      if (auto symbol = function->getAttrOfType<StringAttr>(kSymbolAttr)) {
        // Its uses differ in their types, and share the symbol.
        if (!declared.insert(symbol).second) {
          function.erase();
          continue;
        }
        function.setName(symbol);
      } else if (function.isExternal() && !function->hasAttr(kScheduleAttr)) {
        continue;
      }
      markPolls(function);
      if ((function.isPublic() || isForGpu(module)) &&
          failed(flatten(function)))
        return signalPassFailure();
      if (isForGpu(module))
        buildDeviceEntry(function, types, checks.getValue());
      else
        EntryFunction(function, types, checks.getValue(), externals).build();
      function.erase();
    }
    for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
      if (!hasPolls(function))
        continue;
      if (failed(flatten(function)))
        return signalPassFailure();
      expandPolls(function);
    }
    if (!hasMain)
      return;
    auto b =
        ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
    LLVM::GlobalOp::create(b, b.getI32Type(), /*isConstant=*/true,
                           LLVM::Linkage::External, "lowering_abi_version",
                           b.getI32IntegerAttr(LOWERING_ABI_VERSION));
  }
};

} // namespace

} // namespace mlir::lowering
