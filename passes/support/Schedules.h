// Schedules as named fields, which is how users read and write them.

#ifndef LOWERING_SUPPORT_SCHEDULES_H
#define LOWERING_SUPPORT_SCHEDULES_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// The field that names the kind of schedule, by its attribute's mnemonic.
constexpr llvm::StringLiteral kAlgorithmField = "algorithm";

/// On a kernel and its function: the fields that say what stays fused.
constexpr llvm::StringLiteral kFusionAttr = "lowering.fusion";

/// The algorithms that can compute `root`, the most general first.
SmallVector<StringRef> getAlgorithms(Operation *root, bool onGpu);

/// True for a convolution with a window of 3 by 3.
bool isThreeByThree(Operation *root);

/// Why Winograd's method cannot compute such a convolution, or nothing.
std::string findWinogradMisfit(ConvOp op);

/// True for a map to one tensor that has two or more dimensions.
bool isMapOfMatrices(Operation *root);

/// Why such a map cannot be transposed in squares, or nothing.
std::string findTransposeMisfit(Operation *map, bool onGpu);

/// The register tile of `schedule`, or null if it has none.
TileScheduleAttr getTiles(Attribute schedule);

/// The width of the panels that `schedule` reads, or 0 if it reads none.
int64_t getPanelColumns(Attribute schedule);

/// Every field of `schedule`.
DictionaryAttr describeSchedule(Attribute schedule);

/// `schedule` with other values for some fields. Null after an error.
Attribute changeSchedule(Attribute schedule, DictionaryAttr changes,
                         function_ref<InFlightDiagnostic()> emitError);

/// Why `schedule` cannot be applied to `root`, or nothing if it can. A null
/// `target` stands for any CPU.
std::string findMisfit(Operation *root, Attribute schedule, TargetAttr target);

/// Why `root` is not packed as `schedule` needs, or nothing if it is.
StringRef findWrongPacking(Operation *root, Attribute schedule);

/// What a saved schedule calls the target that it was found for.
std::string nameTarget(TargetAttr target);

} // namespace mlir::lowering

#endif
