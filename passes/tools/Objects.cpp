#include "tools/Objects.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "support/Target.h"
#include "tools/DeviceCode.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/TargetParser/Host.h"

namespace mlir::lowering {

static void optimize(llvm::Module &module, llvm::TargetMachine &machine,
                     Effort effort) {
  // The schedules have already vectorised and unrolled what is worth it.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.SLPVectorization = false;
  tuning.LoopInterleaving = false;
  // A GPU's thread hides the wait for a load only behind its other loads.
  tuning.LoopUnrolling = machine.getTargetTriple().isNVPTX();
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

bool needsSimulation(ModuleOp module, CodeFormat format) {
  return format == CodeFormat::Object && isForGpu(module) &&
         hasFeature(getTarget(module).value_or(nullptr), "simulated");
}

std::unique_ptr<llvm::Module> translateFor(llvm::TargetMachine &machine,
                                           Operation *module,
                                           llvm::LLVMContext &context) {
  std::unique_ptr<llvm::Module> code = translateModuleToLLVMIR(module, context);
  if (!code)
    return nullptr;
  code->setTargetTriple(machine.getTargetTriple());
  code->setDataLayout(machine.createDataLayout());
  for (llvm::Function &function : *code)
    function.setDoesNotThrow();
  return code;
}

FailureOr<std::string> compile(llvm::Module &module,
                               llvm::TargetMachine &machine, CodeFormat format,
                               Effort effort, Location loc) {
  optimize(module, machine, effort);
  SmallString<0> buffer;
  llvm::raw_svector_ostream stream(buffer);
  if (format == CodeFormat::LlvmIr) {
    stream << module;
  } else {
    llvm::legacy::PassManager passes;
    if (machine.addPassesToEmitFile(passes, stream, nullptr,
                                    format == CodeFormat::Object
                                        ? llvm::CodeGenFileType::ObjectFile
                                        : llvm::CodeGenFileType::AssemblyFile))
      return emitError(loc, "the target cannot write this format");
    passes.run(module);
  }
  return buffer.str().str();
}

/// A GPU's host is any CPU of this machine's kind. Only the simulator, which
/// would otherwise call libm for each multiply-add, asks for more.
static std::unique_ptr<llvm::TargetMachine>
createHostMachine(Location loc, TargetAttr target) {
  // LLVM would split this instruction to shorten a chain, but a tile has many.
  bool hasVnni =
      hasFeature(target, "avx512vnni") || hasFeature(target, "avxvnni");
  if (!isGpu(target))
    return createTargetMachine(
        loc, target.getTriple(), target.getChip(),
        (target.getFeatures() + (hasVnni ? ",+fast-dpwssd" : "")).str());
  bool usesFma = hasFeature(target, "simulated") &&
                 llvm::sys::getHostCPUFeatures().lookup("fma");
  return createTargetMachine(loc, llvm::sys::getProcessTriple(), "",
                             usesFma ? "+fma" : "");
}

FailureOr<std::string> generateCode(ModuleOp unit, const CodeOptions &options,
                                    Effort effort) {
  TargetAttr target = getTarget(unit).value_or(nullptr);
  if (!target)
    return failure();
  if (isGpu(target) && options.format != CodeFormat::Object)
    return generateDeviceText(unit, options);
  if (failed(embedDeviceCode(unit, options)))
    return failure();
  std::unique_ptr<llvm::TargetMachine> machine =
      createHostMachine(unit.getLoc(), target);
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      machine ? translateFor(*machine, unit, context) : nullptr;
  if (!module)
    return failure();
  // Chips with AVX-512 otherwise prefer half of each register.
  for (llvm::Function &function : *module)
    if (!function.isDeclaration())
      function.addFnAttr("prefer-vector-width",
                         std::to_string(target.getVectorBits()));
  return compile(*module, *machine, options.format, effort, unit.getLoc());
}

} // namespace mlir::lowering
