#include "cpu/Passes.h"

#include "cpu/Emitters.h"
#include "emit/Emission.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_EMITKERNELS
#include "cpu/Passes.h.inc"

static void emitBody(Code &code, Elements &elements, Operation *root,
                     Attribute schedule) {
  if (auto loops = dyn_cast<LoopScheduleAttr>(schedule)) {
    if (auto scatter = dyn_cast<ScatterOp>(root))
      return emitScatter(code, elements, scatter, loops);
    if (auto scan = dyn_cast<ScanOp>(root))
      return emitScan(code, elements, scan, loops);
    if (auto argsort = dyn_cast<ArgsortOp>(root))
      return emitArgsort(code, elements, argsort, loops);
    if (auto order = dyn_cast<OrderOp>(root))
      return emitOrder(code, elements, order, loops);
    return emitLoops(code, elements, root, loops);
  }
  if (auto resample = dyn_cast<ResampleOp>(root))
    return emitResample(code, elements, resample,
                        cast<RowScheduleAttr>(schedule));
  if (auto fourier = dyn_cast<FourierOp>(root))
    return emitFourier(code, elements, fourier,
                       cast<RowScheduleAttr>(schedule));
  if (auto rows = dyn_cast<RowScheduleAttr>(schedule))
    return emitRows(code, elements, root, rows);
  if (auto transpose = dyn_cast<TransposeScheduleAttr>(schedule))
    return emitTranspose(code, elements, root, transpose);
  if (auto winograd = dyn_cast<WinogradScheduleAttr>(schedule))
    return emitWinograd(code, elements, cast<ConvOp>(root), winograd);
  auto tiles = cast<TileScheduleAttr>(schedule);
  if (auto matmul = dyn_cast<MatmulOp>(root))
    return emitMatmul(code, elements, matmul, tiles);
  if (auto conv = dyn_cast<ConvOp>(root))
    return emitConv(code, elements, conv, tiles);
  if (auto correlate = dyn_cast<CorrelateOp>(root))
    return emitCorrelate(code, elements, correlate, tiles);
  emitAttention(code, elements, cast<AttentionOp>(root), tiles);
}

namespace {
struct EmitKernels : impl::EmitKernelsBase<EmitKernels> {
  void runOnOperation() override {
    auto emit = [](Code &code, Elements &elements, Operation *root,
                   Attribute schedule) {
      emitBody(code, elements, root, schedule);
      return success();
    };
    if (failed(emitEachKernel(getOperation(), /*isForGpu=*/false, emit)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::lowering
