#include "gpu/Passes.h"

#include "emit/Buffers.h"
#include "emit/Emission.h"
#include "gpu/Mappers.h"
#include "lowering_device.h"
#include "support/Kernels.h"
#include "support/Target.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_MAPTHREADS
#include "gpu/Passes.h.inc"

static void mapRoot(Code &code, Elements &elements, Operation *root,
                    Attribute schedule) {
  if (auto squares = dyn_cast<SquareScheduleAttr>(schedule))
    return mapSquares(code, elements, root, squares);
  auto blocks = dyn_cast<BlockScheduleAttr>(schedule);
  auto threads = dyn_cast<ThreadScheduleAttr>(schedule);
  llvm::TypeSwitch<Operation *>(root)
      .Case([&](MatmulOp op) { mapMatmul(code, elements, op, blocks); })
      .Case([&](ConvOp op) { mapConv(code, elements, op, blocks); })
      .Case([&](AttentionOp op) { mapAttention(code, elements, op, blocks); })
      .Case<SoftmaxOp, NormalizeOp>(
          [&](auto op) { mapRows(code, elements, op, threads); })
      .Case([&](ConcatOp op) { mapConcat(code, elements, op, threads); })
      .Case([&](ScanOp op) { mapScan(code, elements, op, threads); })
      .Case([&](ScatterOp op) { mapScatter(code, elements, op, threads); })
      .Case([&](ArgsortOp op) { mapArgsort(code, elements, op, threads); })
      .Default([&](Operation *op) {
        if (threads.getTeam() * threads.getSplits() > 1)
          mapReduction(code, elements, cast<linalg::GenericOp>(op), threads);
        else
          mapElements(code, elements, op, threads);
      });
}

/// The tensors that stand for the kernel's buffers, with their arguments'
/// numbers.
static SmallVector<std::pair<Value, unsigned>> listBuffers(Block &body) {
  SmallVector<std::pair<Value, unsigned>> buffers;
  for (BlockArgument argument : body.getArguments()) {
    if (!isTensor(argument) || argument.use_empty())
      continue;
    Value sized = getStatedSizes(argument)
                      ? Value(argument)
                      : argument.user_begin()->getResult(0);
    buffers.emplace_back(sized, argument.getArgNumber());
  }
  for (OpOperand &result : body.getTerminator()->getOpOperands())
    buffers.emplace_back(result.get(),
                         body.getNumArguments() + result.getOperandNumber());
  return buffers;
}

static Size emitCount(Code &code, ArrayRef<Index> shape) {
  return countElements(code.b,
                       llvm::map_to_vector(shape, [&](const Index &size) {
                         return getAsOpFoldResult(code.indices.emit(size));
                       }));
}

/// Checks every count that a device function may reach with one index.
static LogicalResult limitIndices(Code &code, Elements &elements,
                                  Operation *root) {
  Block &body = *root->getBlock();
  SmallVector<Indices, 0> shapes = {elements.getShape(root->getResult(0))};
  for (auto [tensor, number] : listBuffers(body))
    shapes.push_back(elements.getShape(tensor));
  for (Operation &op : body.without_terminator()) {
    if (!isTensor(op.getResult(0)))
      continue;
    if (isa<ReshapeOp>(op))
      shapes.push_back(elements.getShape(op.getResult(0)));
    for (int64_t size : typeOf(op.getResult(0)).getShape())
      if (size > LOWERING_MOST_DEVICE_ELEMENTS)
        shapes.push_back({size});
  }
  if (auto generic = dyn_cast<linalg::GenericOp>(root); generic && isRoot(root))
    shapes.push_back(elements.getReducedRanges(generic));
  if (auto scatter = dyn_cast<ScatterOp>(root))
    shapes.push_back(elements.getShape(scatter.getUpdates()));

  SmallVector<Index, 0> checked;
  for (const Indices &shape : shapes) {
    Size elements = emitCount(code, shape);
    std::optional<int64_t> known = getConstantIntValue(elements);
    if (known > LOWERING_MOST_DEVICE_ELEMENTS)
      return emitError(root->getLoc())
             << "a tensor has " << *known
             << " elements, and the CUDA target takes at most "
             << LOWERING_MOST_DEVICE_ELEMENTS
             << ": split it, or use the CPU target";
    if (!known && !llvm::is_contained(checked, product(shape))) {
      LimitOp::create(code.b, cast<Value>(elements));
      checked.push_back(product(shape));
    }
  }
  for (BlockArgument argument : body.getArguments())
    if (argument.getType().isIndex())
      LimitOp::create(code.b, elements.getScalar(argument));
  return success();
}

static LogicalResult mapKernel(Code &code, Elements &elements, Operation *root,
                               Attribute schedule) {
  ImplicitLocOpBuilder &b = code.b;
  if (failed(limitIndices(code, elements, root)))
    return failure();
  // A launch tells the runtime how long its buffers are.
  ValueRange arguments = b.getInsertionBlock()->getArguments();
  Values sized = arguments;
  for (auto [tensor, number] : listBuffers(*root->getBlock()))
    sized[number] =
        takeElements(b, arguments[number],
                     code.indices.emit(product(elements.getShape(tensor))));
  Elements ofSized(code, root->getParentOfType<func::FuncOp>(), sized);
  mapRoot(code, ofSized, root, schedule);
  return success();
}

namespace {
struct MapThreads : impl::MapThreadsBase<MapThreads> {
  void runOnOperation() override {
    if (failed(getTarget(getOperation())) ||
        failed(emitEachKernel(getOperation(), /*isForGpu=*/true, mapKernel)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::lowering
