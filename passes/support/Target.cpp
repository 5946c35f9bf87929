#include "support/Target.h"

#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

namespace mlir::lowering {

FailureOr<TargetAttr> getTarget(ModuleOp module) {
  if (auto target = module->getAttrOfType<TargetAttr>(kTargetAttr))
    return target;
  return emitError(
      module.getLoc(),
      "the module has no target: run lowering-attach-target first");
}

bool hasFeature(TargetAttr target, StringRef feature) {
  return llvm::is_contained(llvm::split(target.getFeatures(), ','),
                            ("+" + feature).str());
}

bool isForGpu(ModuleOp module) {
  auto target = module->getAttrOfType<TargetAttr>(kTargetAttr);
  return target && isGpu(target);
}

int64_t getGpuGeneration(StringRef chip) {
  int64_t number = 0;
  return chip.consume_front("sm_") && !chip.getAsInteger(10, number) ? number
                                                                     : 0;
}

static const llvm::Target *findTarget(const llvm::Triple &triple) {
  [[maybe_unused]] static const bool initialized = [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    return true;
  }();
  bool isKnownCpu =
      triple.isOSBinFormatELF() && (triple.getArch() == llvm::Triple::x86_64 ||
                                    triple.getArch() == llvm::Triple::aarch64);
  if (!isKnownCpu && triple.str() != kGpuTriple)
    return nullptr;
  std::string ignored;
  return llvm::TargetRegistry::lookupTarget(triple, ignored);
}

std::unique_ptr<llvm::TargetMachine> createTargetMachine(Location loc,
                                                         StringRef triple,
                                                         StringRef chip,
                                                         StringRef features) {
  llvm::Triple parsed(llvm::Triple::normalize(triple));
  const llvm::Target *target = findTarget(parsed);
  if (!target) {
    emitError(loc) << "no code can be generated for '" << triple
                   << "': use an x86_64 or aarch64 Linux triple";
    return nullptr;
  }

  // LLVM itself only warns of these, and carries on with a generic chip.
  std::unique_ptr<llvm::MCSubtargetInfo> known(
      target->createMCSubtargetInfo(parsed, "", ""));
  if (!chip.empty() && !known->isCPUStringValid(chip)) {
    emitError(loc) << "'" << chip << "' is not a chip of " << triple;
    return nullptr;
  }
  for (StringRef feature : llvm::split(features, ',')) {
    auto matches = [&](const llvm::SubtargetFeatureKV &entry) {
      return feature.drop_front() == entry.Key;
    };
    if (!feature.empty() &&
        (!llvm::is_contained({'+', '-'}, feature.front()) ||
         llvm::none_of(known->getAllProcessorFeatures(), matches))) {
      emitError(loc) << "'" << feature << "' is not + or - and a feature of "
                     << triple;
      return nullptr;
    }
  }
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      parsed, chip, features, llvm::TargetOptions(), llvm::Reloc::PIC_));
}

} // namespace mlir::lowering
