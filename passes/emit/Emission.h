#ifndef LOWERING_EMIT_EMISSION_H
#define LOWERING_EMIT_EMISSION_H

#include "emit/Elements.h"

namespace mlir::lowering {

/// Writes the body of one kernel, given its root and a schedule that fits.
using EmitBody =
    function_ref<LogicalResult(Code &, Elements &, Operation *, Attribute)>;

/// Replaces each scheduled kernel of `module` by a function of flat buffers,
/// whose last arguments are its results.
LogicalResult emitEachKernel(ModuleOp module, bool isForGpu, EmitBody emitBody);

} // namespace mlir::lowering

#endif
