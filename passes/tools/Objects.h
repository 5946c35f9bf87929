#ifndef LOWERING_TOOLS_OBJECTS_H
#define LOWERING_TOOLS_OBJECTS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::lowering {

enum class CodeFormat : uint8_t { Object, Assembly, LlvmIr };

/// An entry point only calls kernels, and may call thousands. Full optimisation
/// would gain it nothing, and take time that grows faster than its length.
enum class Effort : uint8_t { Light, Full };

/// The paths of NVIDIA's assembler and math library.
struct CudaToolkit {
  std::string ptxas, libdevice;
};

struct CodeOptions {
  CodeFormat format;
  bool separateBuffers;
  CudaToolkit toolkit;
};

/// True if the device functions of `module` are to become host code.
bool needsSimulation(ModuleOp module, CodeFormat format);

/// Null after an error.
std::unique_ptr<llvm::Module> translateFor(llvm::TargetMachine &machine,
                                           Operation *module,
                                           llvm::LLVMContext &context);

FailureOr<std::string> compile(llvm::Module &module,
                               llvm::TargetMachine &machine, CodeFormat format,
                               Effort effort, Location loc);

/// Optimises and compiles a module in the LLVM dialect for its target. For a
/// GPU, an object is the host's and holds the device's code, and a text is the
/// device's alone.
FailureOr<std::string> generateCode(ModuleOp unit, const CodeOptions &options,
                                    Effort effort);

} // namespace mlir::lowering

#endif
