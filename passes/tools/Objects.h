#ifndef LOWERING_TOOLS_OBJECTS_H
#define LOWERING_TOOLS_OBJECTS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::lowering {

enum class CodeFormat : uint8_t { Object, Assembly, LlvmIr };

/// Compiles a module in the LLVM dialect for its target, in parallel. Each
/// kernel and entry point gives one piece, which holds all that is private to
/// it and so depends on no other.
FailureOr<SmallVector<std::string>> compilePieces(ModuleOp module,
                                                  CodeFormat format);

} // namespace mlir::lowering

#endif
