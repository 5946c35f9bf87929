#ifndef LOWERING_SCHEDULE_OVERRIDES_H
#define LOWERING_SCHEDULE_OVERRIDES_H

#include "dialect/Dialect.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::lowering {

/// For some kernels, by structure, the fields of a schedule that a user chose.
using Overrides = llvm::StringMap<DictionaryAttr>;

/// The entries for the target of `module` in a schedule file
/// (docs/schedules.md). An empty `path` has none.
FailureOr<Overrides> readOverrides(StringRef path, ModuleOp module);

/// An error about `kernel`'s entry, which is yet to get its reason.
InFlightDiagnostic refuseSchedule(KernelOp kernel);

} // namespace mlir::lowering

#endif
