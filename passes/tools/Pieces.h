// Compiles a program one function at a time, so that each can be cached.

#ifndef LOWERING_TOOLS_PIECES_H
#define LOWERING_TOOLS_PIECES_H

#include "tools/Cache.h"
#include "tools/Objects.h"

namespace mlir::lowering {

/// The code of one kernel or entry point. It depends on no other's.
struct Piece {
  StringAttr name;
  std::string code;
  bool isReused = false;
};

/// Takes the functions out of a scheduled `module`, and leaves its manifest.
/// Only those that `cache` lacks are emitted, in parallel.
FailureOr<SmallVector<Piece>>
compilePieces(ModuleOp module, const CodeOptions &options, const Cache &cache);

} // namespace mlir::lowering

#endif
