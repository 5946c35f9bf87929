#include "tools/Pieces.h"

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
  auto piece = ModuleOp::create(outer, function.getLoc());
  auto b = OpBuilder::atBlockEnd(piece.getBody());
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
  piece->setAttr(kTargetAttr, whole->getAttr(kTargetAttr));
  piece->setAttr(kManifestAttr, b.getDictionaryAttr({{"checks", checks}}));
  for (Operation *callee : callees)
    b.cloneWithoutRegions(*callee);
  function->moveBefore(piece.getBody(), piece.getBody()->end());
  return piece;
}

FailureOr<SmallVector<Piece>>
compilePieces(ModuleOp module, const CodeOptions &options, const Cache &cache) {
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
  SmallVector<Piece> pieces;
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
      missing.push_back({pieces.size(), alone, recipe,
                         function.isPublic() ? Effort::Light : Effort::Full});
    pieces.push_back(
        {function.getNameAttr(), code.value_or(""), code.has_value()});
  }
  for (ModuleOp unneeded : found)
    unneeded.erase();

  PassManager passes(context);
  // Once at the end is enough to keep a faulty pass from making faulty code.
  passes.enableVerifier(false);
  OpPassManager &eachPiece = passes.nest<ModuleOp>();
  buildPiecePipeline(eachPiece, module->getAttrOfType<TargetAttr>(kTargetAttr),
                     options.separateBuffers);
  if (needsSimulation(module, options.format))
    buildSimulationPipeline(eachPiece);
  auto generate = [&](const Missing &piece) {
    if (failed(verify(piece.module)))
      return failure();
    FailureOr<std::string> code =
        generateCode(piece.module, options, piece.effort);
    if (succeeded(code))
      cache.store(piece.recipe, pieces[piece.position].code = *code);
    return LogicalResult(code);
  };
  if (failed(passes.run(*batch)) ||
      failed(failableParallelForEach(context, missing, generate)))
    return failure();
  return pieces;
}

} // namespace mlir::lowering
