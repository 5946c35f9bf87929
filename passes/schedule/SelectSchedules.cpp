#include "schedule/Passes.h"

#include "schedule/Defaults.h"
#include "schedule/Overrides.h"
#include "support/Constants.h"
#include "support/Declines.h"
#include "support/Kernels.h"
#include "support/Schedules.h"
#include "support/Target.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_SELECTSCHEDULES
#include "schedule/Passes.h.inc"

/// Why a 3 by 3 convolution is better computed directly, or nothing.
static std::string findWinogradObstacle(ConvOp op, Constants &constants,
                                        TargetAttr target) {
  if (std::string misfit = findWinogradMisfit(op); !misfit.empty())
    return misfit;
  return findWinogradLoss(op, constants, target);
}

static StringRef selectAlgorithm(KernelOp kernel, Operation *root,
                                 Constants &constants, TargetAttr target,
                                 Declines &declines) {
  if (isMapOfMatrices(root) && prefersTranspose(root, target)) {
    std::string misfit = findTransposeMisfit(root, isGpu(target));
    if (misfit.empty())
      return isGpu(target) ? StringRef(SquareScheduleAttr::getMnemonic())
                           : TransposeScheduleAttr::getMnemonic();
    // Work on weights runs once, so its speed is of no interest.
    if (!constants.contains(kernel.getResult(0)))
      declines.add(root->getLoc(), "transpose", misfit);
  }
  if (!isGpu(target) && isThreeByThree(root)) {
    std::string obstacle =
        findWinogradObstacle(cast<ConvOp>(root), constants, target);
    if (obstacle.empty())
      return WinogradScheduleAttr::getMnemonic();
    declines.add(root->getLoc(), "convolution", obstacle);
  }
  SmallVector<StringRef> algorithms = getAlgorithms(root, isGpu(target));
  if (auto matmul = dyn_cast<MatmulOp>(root);
      matmul && prefersLoops(matmul, constants) &&
      llvm::is_contained(algorithms, LoopScheduleAttr::getMnemonic()))
    return LoopScheduleAttr::getMnemonic();
  return algorithms.front();
}

static Attribute selectDefault(Operation *root, StringRef algorithm,
                               Constants &constants, TargetAttr target) {
  if (algorithm == ThreadScheduleAttr::getMnemonic())
    return selectThreads(root, target);
  if (algorithm == BlockScheduleAttr::getMnemonic())
    return selectBlocks(root, constants, target);
  if (algorithm == SquareScheduleAttr::getMnemonic())
    return selectSquares(root);
  if (algorithm == TileScheduleAttr::getMnemonic())
    return selectTiles(root, constants, target);
  if (algorithm == WinogradScheduleAttr::getMnemonic())
    return selectWinograd(cast<ConvOp>(root), constants, target);
  if (auto resample = dyn_cast<ResampleOp>(root))
    return selectResample(resample, target);
  if (algorithm == RowScheduleAttr::getMnemonic())
    return selectRows(root, target);
  if (algorithm == TransposeScheduleAttr::getMnemonic())
    return selectTranspose(root, target);
  return selectLoops(root, target);
}

/// `split-kernels` has dealt with those fields.
static DictionaryAttr withoutFusion(DictionaryAttr changes, KernelOp kernel) {
  auto fusion = kernel->getAttrOfType<DictionaryAttr>(kFusionAttr);
  if (!changes || !fusion)
    return changes;
  NamedAttrList fields = changes;
  for (NamedAttribute field : fusion)
    fields.erase(field.getName());
  return fields.getDictionary(kernel.getContext());
}

/// Null after an error.
static Attribute selectSchedule(KernelOp kernel, DictionaryAttr changes,
                                Constants &constants, TargetAttr target,
                                Declines &declines) {
  Operation *root = getRoot(kernel.getBody().front());
  SmallVector<StringRef> algorithms = getAlgorithms(root, isGpu(target));
  Attribute chosen = changes ? changes.get(kAlgorithmField) : Attribute();
  StringRef algorithm;
  if (!chosen)
    algorithm = selectAlgorithm(kernel, root, constants, target, declines);
  else if (auto name = dyn_cast<StringAttr>(chosen))
    algorithm = name.strref();
  if (!changes)
    return selectDefault(root, algorithm, constants, target);

  auto refuse = [&] { return refuseSchedule(kernel); };
  if (!llvm::is_contained(algorithms, algorithm)) {
    refuse() << "its algorithm must be " << llvm::join(algorithms, " or ");
    return {};
  }
  Attribute schedule = changeSchedule(
      selectDefault(root, algorithm, constants, target), changes, refuse);
  std::string misfit = schedule ? findMisfit(root, schedule, target) : "";
  if (misfit.empty())
    return schedule;
  refuse() << misfit;
  return {};
}

namespace {
struct SelectSchedules : impl::SelectSchedulesBase<SelectSchedules> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Overrides> chosen = readOverrides(overrides, getOperation());
    if (failed(chosen))
      return signalPassFailure();
    FailureOr<TargetAttr> target = getTarget(getOperation());
    Declines declines(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        scheduleKernels(function, *chosen, *target, declines);
  }

  void scheduleKernels(func::FuncOp function, const Overrides &chosen,
                       TargetAttr target, Declines &declines) {
    Constants constants(function);
    function.walk([&](KernelOp kernel) {
      if (kernel.getSchedule())
        return;
      DictionaryAttr changes =
          withoutFusion(chosen.lookup(kernel.getStructure()), kernel);
      if (Attribute schedule =
              selectSchedule(kernel, changes, constants, target, declines))
        kernel.setScheduleAttr(schedule);
      else
        signalPassFailure();
    });
  }
};
} // namespace

} // namespace mlir::lowering
