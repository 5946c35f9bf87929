#include "emit/Emission.h"

#include "emit/Buffers.h"
#include "support/Kernels.h"
#include "support/Schedules.h"

namespace mlir::lowering {

static FunctionType getEmittedType(func::FuncOp kernel) {
  SmallVector<Type> types;
  for (Type type : llvm::concat<const Type>(kernel.getArgumentTypes(),
                                            kernel.getResultTypes()))
    types.push_back(isa<TensorType>(type) ? getBufferType(type) : type);
  return FunctionType::get(kernel.getContext(), types, {});
}

static LogicalResult emitKernel(func::FuncOp kernel, bool isForGpu,
                                EmitBody emitBody) {
  if (kernel.isExternal()) {
    kernel.setType(getEmittedType(kernel));
    return success();
  }
  Attribute schedule = kernel->getAttr(kScheduleAttr);
  Operation *root = getRoot(kernel.front());
  auto target = kernel->getParentOp()->getAttrOfType<TargetAttr>(kTargetAttr);
  std::string misfit =
      findMisfit(root, schedule, isForGpu ? target : TargetAttr());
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

  Code code(b, isForGpu);
  Elements elements(code, kernel, emitted.getArguments());
  bool isEmpty = product(elements.getShape(root->getResult(0))) == 0;
  LogicalResult emission =
      isEmpty ? success() : emitBody(code, elements, root, schedule);
  func::ReturnOp::create(b);
  kernel.erase();
  return emission;
}

LogicalResult emitEachKernel(ModuleOp module, bool isForGpu,
                             EmitBody emitBody) {
  bool allFit = true;
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
    if ((function->hasAttr(kScheduleAttr) || function->hasAttr(kSymbolAttr)) &&
        function.getNumResults() > 0)
      allFit &= succeeded(emitKernel(function, isForGpu, emitBody));
  return success(allFit);
}

} // namespace mlir::lowering
