#include "schedule/Passes.h"

#include "schedule/Defaults.h"
#include "schedule/Overrides.h"
#include "support/Constants.h"
#include "support/Kernels.h"
#include "support/Schedules.h"
#include "support/Target.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_SELECTSCHEDULES
#include "schedule/Passes.h.inc"

static StringRef selectAlgorithm(Operation *root, Constants &constants,
                                 TargetAttr target) {
  SmallVector<StringRef> algorithms = getAlgorithms(root, isGpu(target));
  StringRef transpose = isGpu(target)
                            ? StringRef(SquareScheduleAttr::getMnemonic())
                            : TransposeScheduleAttr::getMnemonic();
  if (llvm::is_contained(algorithms, transpose) &&
      prefersTranspose(root, target))
    return transpose;
  StringRef winograd = WinogradScheduleAttr::getMnemonic();
  if (llvm::is_contained(algorithms, winograd)) {
    // A filter that changes would have to be transformed at every call.
    auto conv = cast<ConvOp>(root);
    if (constants.contains(conv.getFilter()) && prefersWinograd(conv, target))
      return winograd;
  }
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
    return selectTiles(root, target);
  if (algorithm == WinogradScheduleAttr::getMnemonic())
    return selectWinograd(cast<ConvOp>(root), target);
  if (algorithm == RowScheduleAttr::getMnemonic())
    return selectRows(root, target);
  if (algorithm == TransposeScheduleAttr::getMnemonic())
    return selectTranspose(root, target);
  return selectLoops(root, target);
}

/// Null after an error.
static Attribute selectSchedule(KernelOp kernel, DictionaryAttr changes,
                                Constants &constants, TargetAttr target) {
  Operation *root = getRoot(kernel.getBody().front());
  SmallVector<StringRef> algorithms = getAlgorithms(root, isGpu(target));
  StringRef algorithm = selectAlgorithm(root, constants, target);
  if (!changes)
    return selectDefault(root, algorithm, constants, target);

  auto refuse = [&] {
    return emitError(kernel.getLoc()) << "the schedule for the kernel "
                                      << kernel.getName() << " is illegal: ";
  };
  if (Attribute chosen = changes.get(kAlgorithmField))
    algorithm =
        isa<StringAttr>(chosen) ? cast<StringAttr>(chosen).strref() : "";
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
    FailureOr<TargetAttr> target = getTarget(getOperation());
    if (failed(target))
      return signalPassFailure();
    FailureOr<Overrides> chosen =
        overrides.empty() ? Overrides() : readOverrides(overrides, *target);
    if (failed(chosen))
      return signalPassFailure();
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        scheduleKernels(function, *chosen, *target);
  }

  void scheduleKernels(func::FuncOp function, const Overrides &chosen,
                       TargetAttr target) {
    Constants constants(function);
    function.walk([&](KernelOp kernel) {
      if (kernel.getSchedule())
        return;
      DictionaryAttr changes = chosen.lookup(kernel.getStructure());
      if (Attribute schedule =
              selectSchedule(kernel, changes, constants, target))
        kernel.setScheduleAttr(schedule);
      else
        signalPassFailure();
    });
  }
};
} // namespace

} // namespace mlir::lowering
