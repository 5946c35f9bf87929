#ifndef LOWERING_CPU_PASSES_H
#define LOWERING_CPU_PASSES_H

#include "dialect/Dialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Pass/Pass.h"

namespace mlir::lowering {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "cpu/Passes.h.inc"

} // namespace mlir::lowering

#endif
