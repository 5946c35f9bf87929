// From loops to the LLVM dialect. Upstream's conversions do the rest.

include "mlir/Pass/PassBase.td"

def ApplyAbi : Pass<"lowering-apply-abi", "::mlir::ModuleOp"> {
  let summary = "Give functions the C interface of runtime/lowering_abi.h";
  let description = [{
    Arguments and results travel in arrays of slots, and each function returns
    a status. Allocations and parallel loops become calls of the runtime. A
    failed check or allocation ends the call, and long loops poll whether the
    caller has interrupted it.

    For a GPU, so do launches, copies, literals and reads of a tensor's element,
    as in runtime/lowering_device.h.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}
