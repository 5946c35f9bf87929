// From scheduled kernels to a CPU's loops over vectors.

include "mlir/Pass/PassBase.td"

class CpuPass<string flag> : Pass<"lowering-" # flag, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::lowering::LoweringDialect", "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect", "::mlir::LLVM::LLVMDialect"
  ];
}

def EmitKernels : CpuPass<"emit-kernels"> {
  let summary = "Write each kernel's loops, as its schedule says";
  let description = [{
    Tensors become flat buffers, and results become the last arguments. Nothing
    is decided here, and nothing inside a kernel is stored but its scratch.
  }];
}

def LowerPermutes : CpuPass<"lower-permutes"> {
  let summary = "Replace `lowering.permute` by the target's instruction for it";
  let description = [{
    LLVM has no general form of that instruction. Where the target has none for
    the width, the lanes are moved one at a time.
  }];
}

def LowerMath : CpuPass<"lower-math"> {
  let summary = "Replace math ops by vector code, or calls of the C library";
  let description = [{
    The elementary functions of f32 and f64 become polynomials, with the errors
    that [Math](math.md) states. libm is left with rare arguments, such as huge
    angles, and with the scalars of an entry point, which must equal Python's.
    Integers are divided as floats wherever that is exact. A GPU's library needs
    this pass too, for the scalars that its host computes.
  }];
}

def VerifyPerformance : CpuPass<"verify-performance"> {
  let summary = "Fail on code that is right, but far slower than it need be";
  let description = [{
    It is for tests, and runs after `lowering-cpu-pipeline`. These are errors:

    - a kernel that computes, loads, stores or calls libm one lane at a time;
    - a kernel that only copies or transposes, and a copy in `main`;
    - a stack frame above 32 KiB, and sums that overflow the vector registers.

    The first two count only where they should take more than `percent` of the
    call's time. Code in the `else` of a branch is taken to be rare.
  }];
  let options = [
    Option<"percent", "percent", "int64_t", "5",
           "The share of the estimated time from which a slow kernel counts">
  ];
}
