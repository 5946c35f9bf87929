// From a module's device functions to PTX and cubins.

#ifndef LOWERING_TOOLS_DEVICECODE_H
#define LOWERING_TOOLS_DEVICECODE_H

#include "tools/Objects.h"

namespace mlir::lowering {

/// What the code depends on, for a cache.
std::string describe(const CudaToolkit &toolkit);

/// The PTX, or the LLVM IR behind it, of all device functions in `module`.
FailureOr<std::string> generateDeviceText(ModuleOp module,
                                          const CodeOptions &options);

/// Replaces the device functions by their `LoweringImage`s, as the host's data.
LogicalResult embedDeviceCode(ModuleOp module, const CodeOptions &options);

} // namespace mlir::lowering

#endif
