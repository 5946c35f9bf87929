#include "gpu/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/NVGPUToNVVM/NVGPUToNVVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "support/GpuSchedules.h"
#include "support/MathOps.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERTONVVM
#include "gpu/Passes.h.inc"

constexpr unsigned kIndexBits = 32;

/// An index from data that is out of range must not wrap into it.
static void saturateIndices(gpu::GPUModuleOp device) {
  device.walk([](Operation *op) {
    if (!isa<arith::IndexCastOp, arith::IndexCastUIOp>(op) ||
        getElementTypeOrSelf(op->getOperand(0)).isIndex())
      return;
    Value wide = op->getOperand(0);
    bool isSigned = isa<arith::IndexCastOp>(op);
    if (getElementTypeOrSelf(wide).getIntOrFloatBitWidth() <
        kIndexBits + isSigned)
      return;
    ImplicitLocOpBuilder b(op->getLoc(), op);
    auto bound = [&](int64_t value) {
      return createScalarOrSplatConstant(b, b.getLoc(), wide.getType(), value);
    };
    if (isSigned) {
      wide = arith::MaxSIOp::create(b, wide, bound(INT32_MIN));
      wide = arith::MinSIOp::create(b, wide, bound(INT32_MAX));
    } else {
      wide = arith::MinUIOp::create(b, wide, bound(INT32_MAX));
    }
    op->setOperand(0, wide);
  });
}

static void expandOps(gpu::GPUModuleOp device) {
  RewritePatternSet patterns(device.getContext());
  // Fused here, a sum is rounded alike by the GPU and by the simulator.
  populateUpliftToFMAPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  patterns.add(expandIntegerPower);
  (void)applyPatternsGreedily(device, std::move(patterns));
}

static LogicalResult convert(gpu::GPUModuleOp device) {
  MLIRContext *context = device.getContext();
  LowerToLLVMOptions options(context);
  options.overrideIndexBitwidth(kIndexBits);
  options.useBarePtrCallConv = true;
  LLVMTypeConverter types(context, options);
  configureGpuToNVVMTypeConverter(types);

  // libdevice has these too, but wraps each lane in a call.
  RewritePatternSet instructions(context);
  populateMathToLLVMConversionPatterns(types, instructions);
  ConversionTarget noInstructions(*context);
  noInstructions.markUnknownOpDynamicallyLegal(
      [](Operation *op) { return !isInstruction(op); });
  if (failed(applyPartialConversion(device, noInstructions,
                                    std::move(instructions))))
    return failure();

  RewritePatternSet patterns(context);
  populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/2);
  populateNVGPUToNVVMConversionPatterns(types, patterns);
  populateSCFToControlFlowConversionPatterns(patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp>();
  if (failed(applyFullConversion(device, target, std::move(patterns))))
    return failure();
  // Upstream defines shared memory as an empty array of bytes, where PTX wants
  // a declaration whose size the launch gives.
  for (auto shared : device.getOps<LLVM::GlobalOp>()) {
    shared.setLinkage(LLVM::Linkage::External);
    shared.setAlignment(kWidestAccessBytes);
  }
  // Folding takes the buffers' descriptors apart, and leaves bare pointers.
  (void)applyPatternsGreedily(device, RewritePatternSet(context));
  return success();
}

namespace {
struct LowerToNvvm : impl::LowerToNvvmBase<LowerToNvvm> {
  void runOnOperation() override {
    for (auto device : getOperation().getOps<gpu::GPUModuleOp>()) {
      saturateIndices(device);
      expandOps(device);
      if (failed(convert(device)))
        signalPassFailure();
    }
  }
};
} // namespace

} // namespace mlir::lowering
