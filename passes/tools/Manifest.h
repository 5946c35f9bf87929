#ifndef LOWERING_TOOLS_MANIFEST_H
#define LOWERING_TOOLS_MANIFEST_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::lowering {

/// What `record-manifest` left on a module, as JSON.
std::string formatManifest(DictionaryAttr manifest);

} // namespace mlir::lowering

#endif
