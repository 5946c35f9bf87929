#ifndef LOWERING_TOOLS_PIPELINES_H
#define LOWERING_TOOLS_PIPELINES_H

namespace mlir::lowering {

/// Registers our passes, the upstream ones that we use, and the pipelines.
void registerPipelines();

} // namespace mlir::lowering

#endif
