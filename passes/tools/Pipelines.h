#ifndef LOWERING_TOOLS_PIPELINES_H
#define LOWERING_TOOLS_PIPELINES_H

#include "mlir/Pass/PassManager.h"

namespace mlir::lowering {

/// Registers our passes, the upstream ones that we use, and the pipelines.
void registerPipelines();

/// The dialects of every stage.
void registerDialects(DialectRegistry &registry);

/// From scheduled kernels, once the manifest is recorded, to the LLVM dialect.
void buildPiecePipeline(OpPassManager &module, bool separateBuffers);

} // namespace mlir::lowering

#endif
