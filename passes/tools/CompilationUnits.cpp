#include "tools/CompilationUnits.h"

#include "abi/Passes.h"
#include "mlir/IR/Threading.h"
#include "mlir/IR/Verifier.h"
#include "support/Kernels.h"
#include "tools/DeviceCode.h"
#include "tools/Pipelines.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::lowering {

/// A module that holds all that the code of `function` depends on, and no more.
static ModuleOp isolate(OpBuilder &outer, func::FuncOp function, ModuleOp whole,
                        const SymbolTable &symbols) {
  auto unit = ModuleOp::create(outer, function.getLoc());
  auto b = OpBuilder::atBlockEnd(unit.getBody());
  SetVector<Operation *> callees;
  Attribute checks = b.getArrayAttr({});
  function.walk([&](Operation *op) {
    auto call = dyn_cast<CallOp>(op);
    Operation *callee = call ? symbols.lookup(call.getCallee()) : nullptr;
    if (callee)
      callees.insert(callee);
    if (isa<AssertOp>(op) || (callee && callee->hasAttr(kFailureAttr)))
      checks =
          whole->getAttrOfType<DictionaryAttr>(kManifestAttr).get("checks");
  });
  unit->setAttr(kTargetAttr, whole->getAttr(kTargetAttr));
  unit->setAttr(kManifestAttr, b.getDictionaryAttr({{"checks", checks}}));
  for (Operation *callee : callees)
    b.cloneWithoutRegions(*callee);
  function->moveBefore(unit.getBody(), unit.getBody()->end());
  return unit;
}

FailureOr<SmallVector<CompilationUnit>>
compileUnits(ModuleOp module, const CodeOptions &options, const Cache &cache) {
  MLIRContext *context = module.getContext();
  PassManager recording(context);
  recording.addPass(createRecordManifest());
  if (failed(recording.run(module)))
    return failure();

  struct Missing {
    size_t position;
    ModuleOp module;
    std::string recipe;
    Effort effort;
  };
  OwningOpRef<ModuleOp> batch = ModuleOp::create(module.getLoc());
  auto b = OpBuilder::atBlockEnd(batch->getBody());
  SymbolTable symbols(module);
  std::string toolkit = describe(options.toolkit);
  SmallVector<CompilationUnit> units;
  SmallVector<Missing> missing;
  SmallVector<ModuleOp> found;
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
    if (function.isExternal())
      continue;
    ModuleOp alone = isolate(b, function, module, symbols);
    std::string recipe =
        llvm::formatv("{0} {1} {2} {3}", hashText(alone), int(options.format),
                      function.isPublic() && options.separateBuffers, toolkit);
    std::optional<std::string> code = cache.find(recipe);
    if (code)
      found.push_back(alone);
    else
      missing.push_back({units.size(), alone, recipe,
                         function.isPublic() ? Effort::Light : Effort::Full});
    units.push_back(
        {function.getNameAttr(), code.value_or(""), code.has_value()});
  }
  for (ModuleOp unneeded : found)
    unneeded.erase();

  PassManager passes(context);
  // Once at the end is enough to keep a faulty pass from making faulty code.
  passes.enableVerifier(false);
  OpPassManager &eachUnit = passes.nest<ModuleOp>();
  buildUnitPipeline(eachUnit, module->getAttrOfType<TargetAttr>(kTargetAttr),
                    options.separateBuffers);
  if (needsSimulation(module, options.format))
    buildSimulationPipeline(eachUnit);
  auto generate = [&](const Missing &unit) {
    if (failed(verify(unit.module)))
      return failure();
    FailureOr<std::string> code =
        generateCode(unit.module, options, unit.effort);
    if (succeeded(code))
      cache.store(unit.recipe, units[unit.position].code = *code);
    return LogicalResult(code);
  };
  if (failed(passes.run(*batch)) ||
      failed(failableParallelForEach(context, missing, generate)))
    return failure();
  return units;
}

} // namespace mlir::lowering
