// What a caller sees of the library: its manifest and its C interface.

include "mlir/Pass/PassBase.td"

def RecordManifest : Pass<"lowering-record-manifest", "::mlir::ModuleOp"> {
  let summary = "Record on the module what a caller of the library must know";
  let description = [{
    That is the target, the size of each constant and which are seldom read, the
    message of each check, the kernels, and the origin and cost of each call of
    one. `lowering-codegen` writes it as JSON.
  }];
}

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
