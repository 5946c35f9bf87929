#ifndef LOWERING_SCHEDULE_OVERRIDES_H
#define LOWERING_SCHEDULE_OVERRIDES_H

#include "dialect/Dialect.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::lowering {

/// For some kernels, by structure, the fields of a schedule that a user chose.
using Overrides = llvm::StringMap<DictionaryAttr>;

/// The entries for `target` in a schedule file (docs/schedules.md).
FailureOr<Overrides> readOverrides(StringRef path, TargetAttr target);

} // namespace mlir::lowering

#endif
