// lowering-codegen: turns a scheduled module into a shared library, assembly or
// LLVM IR. It also takes one that is in the LLVM dialect already.

#include "dialect/Dialect.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "tools/CompilationUnits.h"
#include "tools/Link.h"
#include "tools/Manifest.h"
#include "tools/Pipelines.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::lowering;
namespace cl = llvm::cl;
namespace fs = llvm::sys::fs;

/// The driver reports the first to the user as a refusal of their program, and
/// the second as a fault of the tools or the machine.
constexpr int kRefused = 1, kFailed = 2;

static FailureOr<SmallVector<CompilationUnit>>
compileWhole(ModuleOp module, const CodeOptions &options) {
  if (needsSimulation(module, options.format)) {
    PassManager passes(module.getContext());
    buildSimulationPipeline(passes);
    if (failed(passes.run(module)))
      return failure();
  }
  FailureOr<std::string> code = generateCode(module, options, Effort::Full);
  if (failed(code))
    return failure();
  return SmallVector<CompilationUnit>{{nullptr, *code}};
}

static DictionaryAttr completeManifest(ModuleOp module,
                                       ArrayRef<CompilationUnit> units) {
  SmallVector<Attribute> reused;
  for (const CompilationUnit &unit : units)
    if (unit.isReused)
      reused.push_back(unit.name);
  NamedAttrList manifest = module->getAttrOfType<DictionaryAttr>(kManifestAttr);
  manifest.set("reused", ArrayAttr::get(module.getContext(), reused));
  return manifest.getDictionary(module.getContext());
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  llvm::setBugReportMsg(
      "lowering-codegen crashed. This is a bug in lowering.\n");
  cl::OptionCategory ours("Options");
  cl::opt<std::string> input(cl::Positional, cl::init("-"), cl::desc("<input>"),
                             cl::cat(ours));
  cl::opt<std::string> output("o", cl::init("-"), cl::desc("Output file"),
                              cl::cat(ours));
  cl::opt<std::string> manifest(
      "manifest", cl::desc("Also write the manifest here"), cl::cat(ours));
  cl::opt<CodeFormat> format(
      "emit", cl::init(CodeFormat::Object), cl::desc("What to write"),
      cl::values(clEnumValN(CodeFormat::Object, "library", "A shared library"),
                 clEnumValN(CodeFormat::Assembly, "asm", "Assembly"),
                 clEnumValN(CodeFormat::LlvmIr, "llvm", "Optimised LLVM IR")),
      cl::cat(ours));
  cl::opt<std::string> cacheFolder(
      "cache", cl::desc("Reuse and keep kernels' code in this folder"),
      cl::cat(ours));
  cl::opt<bool> separateBuffers("separate-buffers",
                                cl::desc("As lowering-plan-memory's option"),
                                cl::cat(ours));
  cl::list<std::string> linked(
      "link", cl::desc("An object file with kernels that the module declares"),
      cl::cat(ours));
  cl::opt<std::string> ptxas(
      "ptxas", cl::desc("NVIDIA's assembler, for a GPU's library"),
      cl::cat(ours));
  cl::opt<std::string> libdevice(
      "libdevice", cl::desc("NVIDIA's libdevice.10.bc, for a GPU's code"),
      cl::cat(ours));
  cl::HideUnrelatedOptions(ours);
  cl::ParseCommandLineOptions(argc, argv, "The lowering code generator\n");

  DialectRegistry registry;
  registerDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  MLIRContext context(registry);
  context.loadAllAvailableDialects();
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler diagnostics(sources, &context);
  auto module = parseSourceFile<ModuleOp>(input, sources, &context);
  if (!module)
    return kRefused;
  std::string tool =
      fs::getMainExecutable(argv[0], reinterpret_cast<void *>(&compileWhole));
  Cache cache(cacheFolder, tool);
  CodeOptions options = {format, separateBuffers, {ptxas, libdevice}};
  FailureOr<SmallVector<CompilationUnit>> units =
      module.get()->hasAttr(kManifestAttr)
          ? compileWhole(*module, options)
          : compileUnits(*module, options, cache);
  if (failed(units))
    return kRefused;
  auto code = llvm::map_to_vector(
      *units, [](const CompilationUnit &unit) { return StringRef(unit.code); });

  llvm::Error error = format == CodeFormat::Object
                          ? link(code, linked, output, tool)
                          : writeFile(output, llvm::join(code, "\n"));
  if (!error && !manifest.empty())
    error =
        writeFile(manifest, formatManifest(completeManifest(*module, *units)));
  if (!error)
    return 0;
  llvm::WithColor::defaultErrorHandler(std::move(error));
  return kFailed;
}
