#include "gpu/Passes.h"

#include "lowering_device.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_OUTLINELAUNCHES
#include "gpu/Passes.h.inc"

namespace {
/// What a launch's body takes from the host.
struct Captures {
  SetVector<Value> arguments;
  /// Arithmetic that the device repeats, each op before its users.
  SetVector<Operation *> repeated;

  void add(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || isa<MemRefType>(value.getType()) || !isMemoryEffectFree(op) ||
        op->getNumRegions() > 0) {
      arguments.insert(value);
    } else if (!repeated.contains(op)) {
      for (Value operand : op->getOperands())
        add(operand);
      repeated.insert(op);
    }
  }
};
} // namespace

static char classify(Value argument, gpu::LaunchOp launch) {
  if (!isa<MemRefType>(argument.getType()))
    return 's';
  auto writes = [&](Operation *user) {
    return launch->isAncestor(user) &&
           hasEffect<MemoryEffects::Write>(user, argument);
  };
  return llvm::any_of(argument.getUsers(), writes) ? 'w' : 'r';
}

/// Only a buffer of static size becomes a bare pointer. This is the largest.
static Type getParameterType(Value argument) {
  auto buffer = dyn_cast<MemRefType>(argument.getType());
  return buffer ? buffer.clone({LOWERING_MOST_DEVICE_ELEMENTS})
                : argument.getType();
}

static gpu::GPUFuncOp declare(ImplicitLocOpBuilder &b, StringRef name,
                              ValueRange arguments, StringRef parameters,
                              int64_t threads) {
  auto function = gpu::GPUFuncOp::create(
      b, name,
      b.getFunctionType(llvm::map_to_vector(arguments, getParameterType), {}));
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  function.setKnownBlockSize(ArrayRef<int32_t>{int32_t(threads), 1, 1});
  for (auto [i, kind] : llvm::enumerate(parameters)) {
    // No result of a kernel is among its inputs.
    if (kind != 's')
      function.setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(),
                          b.getUnitAttr());
    if (kind == 'r')
      function.setArgAttr(i, LLVM::LLVMDialect::getReadonlyAttrName(),
                          b.getUnitAttr());
  }
  return function;
}

static LogicalResult outline(gpu::LaunchOp launch, gpu::GPUModuleOp device,
                             StringRef name) {
  constexpr size_t kMostArguments = 4096 / sizeof(LoweringSlot);
  Captures captures;
  visitUsedValuesDefinedAbove(
      launch.getBody(), [&](OpOperand *use) { captures.add(use->get()); });
  ArrayRef<Value> arguments = captures.arguments.getArrayRef();
  if (arguments.size() > kMostArguments)
    return launch.emitError()
           << "a kernel would take " << arguments.size()
           << " arguments, and a GPU allows " << kMostArguments
           << ": combine fewer tensors in one expression";
  std::string parameters;
  for (Value argument : arguments)
    parameters += classify(argument, launch);
  int64_t threads = getConstantIntValue(launch.getBlockSizeX()).value_or(0);

  auto b = ImplicitLocOpBuilder::atBlockEnd(launch.getLoc(), device.getBody());
  gpu::GPUFuncOp function = declare(b, name, arguments, parameters, threads);
  if (StringRef hint = NVVM::NVVMDialect::getMinctasmAttrName();
      launch->hasAttr(hint))
    function->setAttr(hint, launch->getAttr(hint));
  b.setInsertionPointToStart(&function.front());
  IRMapping copies;
  copies.map(arguments, function.getArguments());
  for (Operation *op : captures.repeated)
    b.clone(*op, copies);
  for (Operation &op : launch.getBody().front().without_terminator())
    b.clone(op, copies);
  gpu::ReturnOp::create(b);

  b.setInsertionPoint(launch);
  Value shared = launch.getDynamicSharedMemorySize();
  LaunchOp::create(b, name, launch.getGridSizeX(), threads,
                   shared ? getConstantIntValue(shared).value_or(0) : 0,
                   parameters, arguments);
  launch.erase();
  return success();
}

namespace {
struct OutlineLaunches : impl::OutlineLaunchesBase<OutlineLaunches> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    gpu::GPUModuleOp device;
    for (auto function : module.getOps<func::FuncOp>()) {
      SmallVector<gpu::LaunchOp> launches;
      function.walk([&](gpu::LaunchOp launch) { launches.push_back(launch); });
      if (!device && !launches.empty()) {
        auto b = ImplicitLocOpBuilder::atBlockBegin(module.getLoc(),
                                                    module.getBody());
        device = gpu::GPUModuleOp::create(b, "device");
      }
      for (auto [i, launch] : llvm::enumerate(launches)) {
        std::string name = function.getName().str();
        if (failed(outline(launch, device,
                           i == 0 ? name : name + "_" + std::to_string(i))))
          return signalPassFailure();
      }
    }
  }
};
} // namespace

} // namespace mlir::lowering
