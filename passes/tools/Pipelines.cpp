// The whole back end, in order. Comments give the reasons for that order.

#include "tools/Pipelines.h"

#include "abi/Passes.h"
#include "cpu/Passes.h"
#include "gpu/Passes.h"
#include "graph/Passes.h"
#include "memory/Passes.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/Passes.h"
#include "schedule/Passes.h"
#include "support/Target.h"

namespace mlir::lowering {

namespace {
struct GraphFlags : PassPipelineOptions<GraphFlags> {
  Option<bool> gpu{*this, "gpu"};
};
} // namespace

static void buildGraphPipeline(OpPassManager &module, const GraphFlags &flags) {
  module.addPass(createExpandComposites({flags.gpu}));
  module.addPass(createSymbolDCEPass());
  module.addNestedPass<func::FuncOp>(createHoistQuantization());
  module.addNestedPass<func::FuncOp>(createLowerControlFlow());
  module.addNestedPass<func::FuncOp>(createLowerFilterGradients({flags.gpu}));
  module.addPass(createLowerDots({flags.gpu}));
  module.addPass(createLowerTransposedConvolutions());
  module.addNestedPass<func::FuncOp>(createDeferResizes());
  module.addPass(createLowerConvolutions({flags.gpu}));
  OpPassManager &early = module.nest<func::FuncOp>();
  early.addPass(createLowerPools());
  early.addPass(createLowerGathers());
  early.addPass(createLowerSorts());
  // The passes above may ask a tensor for its size. Those below never need to.
  early.addPass(createResolveSizes());
  if (!flags.gpu)
    early.addPass(createSpecializeSorts());
  early.addPass(createSplitIndices());
  module.addPass(createNarrowProducts({flags.gpu}));
  OpPassManager &function = module.nest<func::FuncOp>();
  function.addPass(createLowerQuantization());
  // An append needs its rows outermost, which a new layout could undo.
  function.addPass(createFormAppends());
  function.addPass(createPropagateLayouts());
  // These take part in the layout only while they are one op.
  function.addPass(createLowerResizes({/*separate=*/!flags.gpu}));
  function.addPass(createLowerGroupNorms());
  // A GPU's schedules split a reduction within its kernel.
  if (!flags.gpu) {
    function.addPass(createSplitDeepProducts());
    function.addPass(createSplitReductions());
  }
  function.addPass(createEmulateSmallFloats());
  function.addPass(createCSEPass());
  function.addPass(createVerifyGraph());
  function.addPass(createFormKernels());
}

namespace {
struct ScheduleFlags : PassPipelineOptions<ScheduleFlags> {
  Option<std::string> triple{*this, "triple"};
  Option<std::string> chip{*this, "chip"};
  Option<std::string> features{*this, "features"};
  Option<std::string> overrides{*this, "overrides"};
};

struct MemoryFlags : PassPipelineOptions<MemoryFlags> {
  Option<bool> separateBuffers{*this, "separate-buffers"};
};
} // namespace

static void buildSchedulePipeline(OpPassManager &module,
                                  const ScheduleFlags &flags) {
  module.addPass(
      createAttachTarget({flags.triple, flags.chip, flags.features}));
  module.addPass(createSplitKernels({flags.overrides}));
  module.addPass(createSelectSchedules({flags.overrides}));
  // Packing follows from a schedule, and adds kernels that need their own.
  module.addPass(createPackPanels());
  module.addPass(createBoundKeys());
  module.addPass(createSelectSchedules({flags.overrides}));
  module.addPass(createOutlineKernels());
  // A weight that two kernels pack alike is then packed once.
  module.addPass(createCSEPass());
  module.addPass(createHoistConstants());
  module.addPass(createReuseArguments());
  module.addPass(createPredictCapacities());
}

static void buildEmission(OpPassManager &module, bool separateBuffers) {
  module.addPass(createEmitKernels());
  module.addPass(createPlanMemory({separateBuffers}));
  module.addPass(createLowerMath());
  module.addPass(createLowerPermutes());
  module.addNestedPass<func::FuncOp>(createCSEPass());
}

static void buildCpuPipeline(OpPassManager &module, const MemoryFlags &flags) {
  module.addPass(createRecordManifest());
  buildEmission(module, flags.separateBuffers);
}

static void buildGpuEmission(OpPassManager &module, bool separateBuffers) {
  module.addPass(createMapThreads());
  module.addPass(createOutlineLaunches());
  module.addPass(createPlanMemory({separateBuffers}));
  module.addPass(createDeferChecks());
  // The host's scalar work may need it.
  module.addPass(createLowerMath());
  module.addPass(createCSEPass());
}

static void buildGpuPipeline(OpPassManager &module, const MemoryFlags &flags) {
  module.addPass(createRecordManifest());
  buildGpuEmission(module, flags.separateBuffers);
}

static void buildLlvmPipeline(OpPassManager &module) {
  module.addPass(createLowerToNvvm());
  module.addPass(createApplyAbi());
  module.addPass(createSCFToControlFlowPass());
  module.addPass(createConvertVectorToLLVMPass());
  module.addPass(createConvertMathToLLVMPass());
  module.addPass(createFinalizeMemRefToLLVMConversionPass());
  module.addPass(createConvertFuncToLLVMPass());
  module.addPass(createArithToLLVMConversionPass());
  module.addPass(createConvertControlFlowToLLVMPass());
  module.addPass(createUBToLLVMConversionPass());
  module.addPass(createReconcileUnrealizedCastsPass());
}

void buildUnitPipeline(OpPassManager &module, TargetAttr target,
                       bool separateBuffers) {
  if (isGpu(target))
    buildGpuEmission(module, separateBuffers);
  else
    buildEmission(module, separateBuffers);
  buildLlvmPipeline(module);
}

void buildSimulationPipeline(OpPassManager &module) {
  module.addPass(createSimulateDevice());
  module.addPass(createArithToLLVMConversionPass());
}

void registerDialects(DialectRegistry &registry) {
  registry
      .insert<affine::AffineDialect, arith::ArithDialect, func::FuncDialect,
              linalg::LinalgDialect, LLVM::LLVMDialect, LoweringDialect,
              math::MathDialect, memref::MemRefDialect, scf::SCFDialect,
              tensor::TensorDialect, ub::UBDialect, vector::VectorDialect>();
  registry.insert<cf::ControlFlowDialect, gpu::GPUDialect, nvgpu::NVGPUDialect,
                  NVVM::NVVMDialect>();
}

void registerPipelines() {
  registerGraphPasses();
  registerSchedulePasses();
  registerCpuPasses();
  registerGpuPasses();
  registerMemoryPasses();
  registerAbiPasses();
  registerCanonicalizerPass();
  registerCSEPass();
  registerSymbolDCEPass();

  PassPipelineRegistration<GraphFlags>(
      "lowering-graph-pipeline",
      "From the handed-over program to fused kernels", buildGraphPipeline);
  PassPipelineRegistration<ScheduleFlags>(
      "lowering-schedule-pipeline",
      "Schedule and outline the kernels, and split off the work on weights",
      buildSchedulePipeline);
  PassPipelineRegistration<MemoryFlags>(
      "lowering-cpu-pipeline", "From scheduled kernels to loops over vectors",
      buildCpuPipeline);
  PassPipelineRegistration<MemoryFlags>(
      "lowering-gpu-pipeline", "From scheduled kernels to a GPU's threads",
      buildGpuPipeline);
  PassPipelineRegistration<>("lowering-llvm-pipeline",
                             "From loops to the LLVM dialect",
                             buildLlvmPipeline);
}

} // namespace mlir::lowering
