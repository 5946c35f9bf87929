#include "tools/Objects.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "support/Target.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"

namespace mlir::lowering {

/// True for a definition that the linker sees.
static bool startsPiece(Operation *op) {
  if (auto function = dyn_cast<LLVM::LLVMFuncOp>(op))
    return !function.isExternal() &&
           function.getLinkage() == LLVM::Linkage::External;
  auto global = dyn_cast<LLVM::GlobalOp>(op);
  return global && global.getLinkage() == LLVM::Linkage::External;
}

static OwningOpRef<ModuleOp> extractPiece(Operation *root,
                                          const SymbolTable &symbols) {
  OwningOpRef<ModuleOp> piece = ModuleOp::create(root->getLoc());
  auto b = OpBuilder::atBlockEnd(piece->getBody());
  SetVector<Operation *> needed;
  needed.insert(root);
  for (size_t next = 0; next < needed.size(); ++next) {
    Operation *op = needed[next];
    if (op != root && startsPiece(op)) {
      b.cloneWithoutRegions(*op);
      continue;
    }
    b.clone(*op);
    if (auto uses = SymbolTable::getSymbolUses(op))
      for (const SymbolTable::SymbolUse &use : *uses)
        needed.insert(symbols.lookup(use.getSymbolRef().getRootReference()));
  }
  return piece;
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  // The schedules have already vectorised and unrolled what is worth it.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.SLPVectorization = false;
  tuning.LoopInterleaving = tuning.LoopUnrolling = false;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(module, modules);
}

static LogicalResult compilePiece(ModuleOp piece, TargetAttr target,
                                  CodeFormat format, std::string &code) {
  std::unique_ptr<llvm::TargetMachine> machine =
      createTargetMachine(piece.getLoc(), target.getTriple(), target.getChip(),
                          target.getFeatures());
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      machine ? translateModuleToLLVMIR(piece, context) : nullptr;
  if (!module)
    return failure();
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  for (llvm::Function &function : *module) {
    function.setDoesNotThrow();
    // Chips with AVX-512 otherwise prefer half of each register.
    if (!function.isDeclaration())
      function.addFnAttr("prefer-vector-width",
                         std::to_string(target.getVectorBits()));
  }
  optimize(*module, *machine);

  SmallString<0> buffer;
  llvm::raw_svector_ostream stream(buffer);
  if (format == CodeFormat::LlvmIr) {
    stream << *module;
  } else {
    llvm::legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                     format == CodeFormat::Object
                                         ? llvm::CodeGenFileType::ObjectFile
                                         : llvm::CodeGenFileType::AssemblyFile))
      return emitError(piece.getLoc(), "the target cannot write this format");
    passes.run(*module);
  }
  code = buffer.str();
  return success();
}

FailureOr<SmallVector<std::string>> compilePieces(ModuleOp module,
                                                  CodeFormat format) {
  FailureOr<TargetAttr> target = getTarget(module);
  if (failed(target))
    return failure();
  SymbolTable symbols(module);
  SmallVector<OwningOpRef<ModuleOp>> pieces;
  for (Operation &op : module.getOps())
    if (startsPiece(&op))
      pieces.push_back(extractPiece(&op, symbols));

  SmallVector<std::string> code(pieces.size());
  if (failed(failableParallelForEachN(
          module.getContext(), 0, pieces.size(), [&](size_t i) {
            return compilePiece(*pieces[i], *target, format, code[i]);
          })))
    return failure();
  return code;
}

} // namespace mlir::lowering
