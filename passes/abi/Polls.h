// Makes long loops ask the runtime whether the call has been interrupted.

#ifndef LOWERING_ABI_POLLS_H
#define LOWERING_ABI_POLLS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::lowering {

/// A task finds the runtime in this slot, before its kernel's arguments.
constexpr int kRuntimeSlot = -1;

/// Puts a mark, which outlasts the loop's turning into blocks, in each loop of
/// the program's and in each that an emitter has found long.
void markPolls(func::FuncOp function);

bool hasPolls(LLVM::LLVMFuncOp function);

/// At each mark, counts the iterations, polls once enough have passed, and
/// returns if told to. `function` is an entry or tasks function without nested
/// loops.
void expandPolls(LLVM::LLVMFuncOp function);

} // namespace mlir::lowering

#endif
