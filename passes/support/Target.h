#ifndef LOWERING_SUPPORT_TARGET_H
#define LOWERING_SUPPORT_TARGET_H

#include "dialect/Dialect.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::lowering {

/// The module's target. Reports an error if it has none.
FailureOr<TargetAttr> getTarget(ModuleOp module);

/// `feature` is as LLVM names it, such as "avx2". Those of a GPU are ours:
/// "tf32" and "simulated".
bool hasFeature(TargetAttr target, StringRef feature);

constexpr llvm::StringLiteral kGpuTriple = "nvptx64-nvidia-cuda";

inline bool isGpu(TargetAttr target) {
  return target.getTriple() == kGpuTriple;
}

/// False for a module without a target.
bool isForGpu(ModuleOp module);

/// 80 for sm_80, and 0 for what is no such name.
int64_t getGpuGeneration(StringRef chip);

/// Reports an error at `loc` and returns null if LLVM lacks such a target.
std::unique_ptr<llvm::TargetMachine> createTargetMachine(Location loc,
                                                         StringRef triple,
                                                         StringRef chip,
                                                         StringRef features);

} // namespace mlir::lowering

#endif
