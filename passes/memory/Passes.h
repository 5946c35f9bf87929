#ifndef LOWERING_MEMORY_PASSES_H
#define LOWERING_MEMORY_PASSES_H

#include "dialect/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::lowering {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "memory/Passes.h.inc"

} // namespace mlir::lowering

#endif
