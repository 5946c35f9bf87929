#include "schedule/Passes.h"

#include "AmxPermission.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "support/Target.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/TargetParser/Host.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_ATTACHTARGET
#include "schedule/Passes.h.inc"

/// The level-2 cache of one core. Chips that have more lose little, and a fixed
/// value keeps the code for one target the same on every machine.
constexpr int64_t kCacheBytes = int64_t{512} * 1024;

static std::string getHostFeatures() {
  SmallVector<std::string> features;
  for (const auto &[name, isPresent] : llvm::sys::getHostCPUFeatures()) {
    // A sandbox may show AMX and still refuse it.
    bool isUsable =
        isPresent && (!name.starts_with("amx") || ::lowering::requestAmx());
    features.push_back((isUsable ? "+" : "-") + name.str());
  }
  llvm::sort(features);
  return llvm::join(features, ",");
}

/// Every feature that the code may use, those that the chip implies included,
/// so that a loader can check them. The ones switched off stay off.
static std::string listFeatures(const llvm::TargetMachine &machine) {
  SmallVector<std::string> features;
  for (const llvm::SubtargetFeatureKV &feature :
       machine.getMCSubtargetInfo()->getEnabledProcessorFeatures())
    features.push_back(std::string("+") + feature.Key);
  for (StringRef feature : llvm::split(machine.getTargetFeatureString(), ','))
    if (feature.starts_with("-") &&
        !llvm::is_contained(features, ("+" + feature.drop_front()).str()))
      features.push_back(feature.str());
  return llvm::join(features, ",");
}

/// Null after an error.
static TargetAttr describeGpu(Location loc, StringRef chip,
                              StringRef features) {
  // The least shared memory that any of these chips lets a block have.
  constexpr int64_t kOldest = 80, kSharedBytes = int64_t{99} * 1024;
  constexpr int64_t kWidestLoad = 128, kRegisters = 255;
  if (getGpuGeneration(chip) < kOldest) {
    emitError(loc) << "no code can be generated for the GPU '" << chip
                   << "': use sm_80 or a later one";
    return {};
  }
  for (StringRef feature : llvm::split(features, ',')) {
    if (!llvm::is_contained({"", "+tf32", "+simulated"}, feature)) {
      emitError(loc) << "'" << feature << "' is not a feature of " << kGpuTriple
                     << ", which has +tf32 and +simulated";
      return {};
    }
  }
  if (!createTargetMachine(loc, kGpuTriple, chip, ""))
    return {};
  return TargetAttr::get(loc.getContext(), kGpuTriple, chip, features,
                         kWidestLoad, kRegisters, kSharedBytes);
}

namespace {
struct AttachTarget : impl::AttachTargetBase<AttachTarget> {
  using Base::Base;

  void runOnOperation() override {
    TargetAttr target =
        triple == kGpuTriple
            ? describeGpu(getOperation().getLoc(), chip, features)
            : describeCpu();
    if (!target)
      return signalPassFailure();
    getOperation()->setAttr(kTargetAttr, target);
  }

  TargetAttr describeCpu() {
    bool isHost = triple.empty() && chip.empty() && features.empty();
    std::unique_ptr<llvm::TargetMachine> machine = createTargetMachine(
        getOperation().getLoc(),
        triple.empty() ? llvm::sys::getProcessTriple() : triple.getValue(),
        isHost ? llvm::sys::getHostCPUName() : StringRef(chip),
        isHost ? getHostFeatures() : features.getValue());
    if (!machine)
      return {};

    int64_t bits = 128, registers = 32;
    if (machine->getTargetTriple().isX86()) {
      const llvm::MCSubtargetInfo *info = machine->getMCSubtargetInfo();
      bits = info->checkFeatures("+avx512f") ? 512
             : info->checkFeatures("+avx")   ? 256
                                             : 128;
      registers = bits == 512 ? 32 : 16;
    }
    return TargetAttr::get(&getContext(), machine->getTargetTriple().str(),
                           machine->getTargetCPU(), listFeatures(*machine),
                           bits, registers, kCacheBytes);
  }
};
} // namespace

} // namespace mlir::lowering
