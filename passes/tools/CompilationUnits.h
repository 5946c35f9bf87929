// Compiles a program one function at a time, so that each can be cached.

#ifndef LOWERING_TOOLS_COMPILATIONUNITS_H
#define LOWERING_TOOLS_COMPILATIONUNITS_H

#include "tools/Cache.h"
#include "tools/Objects.h"

namespace mlir::lowering {

/// The code of one kernel or entry point. It depends on no other's.
struct CompilationUnit {
  StringAttr name;
  std::string code;
  bool isReused = false;
};

/// Takes the functions out of a scheduled `module`, and leaves its manifest.
/// Only those that `cache` lacks are emitted, in parallel.
FailureOr<SmallVector<CompilationUnit>>
compileUnits(ModuleOp module, const CodeOptions &options, const Cache &cache);

} // namespace mlir::lowering

#endif
