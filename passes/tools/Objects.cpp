#include "tools/Objects.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "support/Target.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"

namespace mlir::lowering {

static void optimize(llvm::Module &module, llvm::TargetMachine &machine,
                     Effort effort) {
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
  llvm::ModulePassManager passes;
  if (effort == Effort::Full) {
    passes = builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2);
  } else {
    llvm::cantFail(builder.parsePassPipeline(
        passes, "function(sroa,early-cse,instcombine<no-verify-fixpoint>)"));
    machine.setOptLevel(llvm::CodeGenOptLevel::None);
  }
  passes.run(module, modules);
}

FailureOr<std::string> generateCode(ModuleOp piece, CodeFormat format,
                                    Effort effort) {
  TargetAttr target = getTarget(piece).value_or(nullptr);
  if (!target)
    return failure();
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
  optimize(*module, *machine, effort);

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
  return buffer.str().str();
}

} // namespace mlir::lowering
