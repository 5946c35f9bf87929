#ifndef LOWERING_SUPPORT_TARGET_H
#define LOWERING_SUPPORT_TARGET_H

#include "dialect/Dialect.h"
#include "llvm/Target/TargetMachine.h"

namespace mlir::lowering {

/// The module's target. Reports an error if it has none.
FailureOr<TargetAttr> getTarget(ModuleOp module);

/// `feature` is as LLVM names it, such as "avx2".
bool hasFeature(TargetAttr target, StringRef feature);

/// Reports an error at `loc` and returns null if LLVM lacks such a target.
std::unique_ptr<llvm::TargetMachine> createTargetMachine(Location loc,
                                                         StringRef triple,
                                                         StringRef chip,
                                                         StringRef features);

} // namespace mlir::lowering

#endif
