#include "cpu/Passes.h"

#include "cpu/Emitters.h"
#include "emit/Buffers.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "support/Kernels.h"
#include "support/Schedules.h"
#include "support/Sizes.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_EMITKERNELS
#include "cpu/Passes.h.inc"

/// Why `root` is not packed as `schedule` needs, or nothing if it is.
static StringRef findWrongPacking(Operation *root, Attribute schedule) {
  TileScheduleAttr tiles = getTiles(schedule);
  if (!tiles)
    return root->hasAttr("packed") ? "only tiles read packed operands" : "";
  for (PanelOperand panels : getPanelOperands(root))
    if (!root->hasAttr("packed") ||
        typeOf(panels.operand->get()).getShape().back() != tiles.getColumns())
      return "its operands are not packed in panels as wide as the tile";
  if (auto winograd = dyn_cast<WinogradScheduleAttr>(schedule)) {
    auto conv = cast<ConvOp>(root);
    SmallVector<int64_t> shape(conv.getFilter().getType().getShape());
    shape[2] = shape[3] = winograd.getPatch() + 2;
    if (!conv.getTransformed() ||
        conv.getTransformed().getType().getShape() != ArrayRef(shape))
      return "its filter is not transformed for this patch";
  }
  return "";
}

static void emitBody(Code &code, Elements &elements, Operation *root,
                     Attribute schedule) {
  if (auto loops = dyn_cast<LoopScheduleAttr>(schedule)) {
    if (auto scatter = dyn_cast<ScatterOp>(root))
      return emitScatter(code, elements, scatter, loops);
    if (auto scan = dyn_cast<ScanOp>(root))
      return emitScan(code, elements, scan, loops);
    if (auto argsort = dyn_cast<ArgsortOp>(root))
      return emitArgsort(code, elements, argsort, loops);
    return emitLoops(code, elements, root, loops);
  }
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
  emitAttention(code, elements, cast<AttentionOp>(root), tiles);
}

static FunctionType getEmittedType(func::FuncOp kernel) {
  SmallVector<Type> types;
  for (Type type : llvm::concat<const Type>(kernel.getArgumentTypes(),
                                            kernel.getResultTypes()))
    types.push_back(isa<TensorType>(type) ? getBufferType(type) : type);
  return FunctionType::get(kernel.getContext(), types, {});
}

static LogicalResult emitKernel(func::FuncOp kernel) {
  if (kernel.isExternal()) {
    kernel.setType(getEmittedType(kernel));
    return success();
  }
  Attribute schedule = kernel->getAttr(kScheduleAttr);
  Operation *root = getRoot(kernel.front());
  std::string misfit = findMisfit(root, schedule);
  if (misfit.empty())
    misfit = findWrongPacking(root, schedule);
  if (!misfit.empty())
    return emitError(kernel.getLoc())
           << "the schedule " << schedule << " does not fit the kernel "
           << kernel.getName() << ": " << misfit;

  ImplicitLocOpBuilder b(root->getLoc(), kernel);
  auto emitted = cast<func::FuncOp>(b.cloneWithoutRegions(*kernel));
  emitted.setType(getEmittedType(kernel));
  b.setInsertionPointToStart(emitted.addEntryBlock());

  Code code(b);
  Elements elements(code, kernel, emitted.getArguments());
  if (product(elements.getShape(root->getResult(0))) != 0)
    emitBody(code, elements, root, schedule);
  func::ReturnOp::create(b);
  kernel.erase();
  return success();
}

namespace {
struct EmitKernels : impl::EmitKernelsBase<EmitKernels> {
  void runOnOperation() override {
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if ((function->hasAttr(kScheduleAttr) ||
           function->hasAttr(kSymbolAttr)) &&
          function.getNumResults() > 0 && failed(emitKernel(function)))
        signalPassFailure();
  }
};
} // namespace

} // namespace mlir::lowering
