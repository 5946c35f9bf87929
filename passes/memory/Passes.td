// Where the tensors between kernels live, on a CPU and on a GPU alike.

include "mlir/Pass/PassBase.td"

def PlanMemory : Pass<"lowering-plan-memory", "::mlir::ModuleOp"> {
  let summary = "Place the tensors between kernels in one arena";
  let description = [{
    Tensors that are never live together share memory. Offsets are arithmetic
    on the call's sizes, so one plan serves every shape. A result gets a block
    of its own. A tensor argument or result becomes a flat buffer followed by
    its dynamic sizes, and a kernel's results become its last arguments.

    Tensors whose sizes come from data get a further arena once those are known.
    A loop keeps its blocks between iterations, and a kernel with an `init`
    overwrites it if nothing reads it later.
  }];
  let options = [
    Option<"separateBuffers", "separate-buffers", "bool", "false",
           "Give each tensor a block of its own, for guard pages to surround">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::lowering::LoweringDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}
