// lowering-codegen: turns the output of lowering-llvm-pipeline into a shared
// library, assembly or LLVM IR.

#include "dialect/Dialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "tools/Manifest.h"
#include "tools/Objects.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::lowering;
namespace cl = llvm::cl;
namespace fs = llvm::sys::fs;

/// The driver reports the first to the user as a refusal of their program, and
/// the second as a fault of the tools or the machine.
constexpr int kRefused = 1, kFailed = 2;

static llvm::Error writeFile(StringRef path, StringRef contents) {
  return llvm::writeToOutput(path, [&](raw_ostream &stream) {
    stream << contents;
    return llvm::Error::success();
  });
}

/// Calls of libm and libc stay undefined: the process that loads the library
/// has both, and so linking needs no sysroot.
static llvm::Error link(ArrayRef<std::string> objects, StringRef library) {
  SmallString<128> folder;
  if (std::error_code error = fs::createUniqueDirectory("lowering", folder))
    return llvm::createFileError(folder, error);
  llvm::scope_exit cleanUp([&] { (void)fs::remove_directories(folder); });

  SmallVector<std::string> command = {LOWERING_LLD,  "-shared", "-z",
                                      "noexecstack", "-o",      library.str()};
  for (auto [number, object] : llvm::enumerate(objects)) {
    command.push_back((folder + "/" + Twine(number) + ".o").str());
    if (llvm::Error error = writeFile(command.back(), object))
      return error;
  }
  std::string reason;
  if (llvm::sys::ExecuteAndWait(
          LOWERING_LLD, SmallVector<StringRef>(command.begin(), command.end()),
          std::nullopt, {}, 0, 0, &reason) != 0)
    return llvm::createStringError(LOWERING_LLD " failed. " + reason);
  return llvm::Error::success();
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
  cl::HideUnrelatedOptions(ours);
  cl::ParseCommandLineOptions(argc, argv, "The lowering code generator\n");

  DialectRegistry registry;
  registry.insert<LLVM::LLVMDialect, LoweringDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  MLIRContext context(registry);
  context.loadAllAvailableDialects();
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler diagnostics(sources, &context);
  auto module = parseSourceFile<ModuleOp>(input, sources, &context);
  if (!module)
    return kRefused;
  FailureOr<SmallVector<std::string>> pieces = compilePieces(*module, format);
  if (failed(pieces))
    return kRefused;

  llvm::Error error = format == CodeFormat::Object
                          ? link(*pieces, output)
                          : writeFile(output, llvm::join(*pieces, "\n"));
  if (!error && !manifest.empty())
    error = writeFile(manifest, formatManifest(*module));
  if (!error)
    return 0;
  llvm::WithColor::defaultErrorHandler(std::move(error));
  return kFailed;
}
