#ifndef LOWERING_TOOLS_LINK_H
#define LOWERING_TOOLS_LINK_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace mlir::lowering {

llvm::Error writeFile(llvm::StringRef path, llvm::StringRef contents);

/// Links `objects`, and the object files named by `files`, into a shared
/// library. `tool` is the path of this program.
llvm::Error link(llvm::ArrayRef<llvm::StringRef> objects,
                 llvm::ArrayRef<std::string> files, llvm::StringRef library,
                 llvm::StringRef tool);

} // namespace mlir::lowering

#endif
