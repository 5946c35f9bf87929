#ifndef LOWERING_SCHEDULE_PASSES_H
#define LOWERING_SCHEDULE_PASSES_H

#include "dialect/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Pass/Pass.h"

namespace mlir::lowering {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "schedule/Passes.h.inc"

} // namespace mlir::lowering

#endif
