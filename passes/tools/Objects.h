#ifndef LOWERING_TOOLS_OBJECTS_H
#define LOWERING_TOOLS_OBJECTS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::lowering {

enum class CodeFormat : uint8_t { Object, Assembly, LlvmIr };

/// An entry point only calls kernels, and may call thousands. Full optimisation
/// would gain it nothing, and take time that grows faster than its length.
enum class Effort : uint8_t { Light, Full };

/// Optimises and compiles a module in the LLVM dialect for its target.
FailureOr<std::string> generateCode(ModuleOp piece, CodeFormat format,
                                    Effort effort);

} // namespace mlir::lowering

#endif
