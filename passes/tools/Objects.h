#ifndef LOWERING_TOOLS_OBJECTS_H
#define LOWERING_TOOLS_OBJECTS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::lowering {

enum class CodeFormat : uint8_t { Object, Assembly, LlvmIr };

/// Optimises and compiles a module in the LLVM dialect for its target.
FailureOr<std::string> generateCode(ModuleOp piece, CodeFormat format);

} // namespace mlir::lowering

#endif
