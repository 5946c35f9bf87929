#ifndef LOWERING_TOOLS_PIPELINES_H
#define LOWERING_TOOLS_PIPELINES_H

#include "dialect/Dialect.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::lowering {

/// Registers our passes, the upstream ones that we use, and the pipelines.
void registerPipelines();

/// The dialects of every stage.
void registerDialects(DialectRegistry &registry);

/// From scheduled kernels, once the manifest is recorded, to the LLVM dialect.
void buildUnitPipeline(OpPassManager &module, TargetAttr target,
                       bool separateBuffers);

/// From there to a module that is all host code, for the simulator.
void buildSimulationPipeline(OpPassManager &module);

} // namespace mlir::lowering

#endif
