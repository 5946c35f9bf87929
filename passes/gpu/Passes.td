// From scheduled kernels to a GPU's threads.

include "mlir/Pass/PassBase.td"

class GpuPass<string flag> : Pass<"lowering-" # flag, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::func::FuncDialect", "::mlir::gpu::GPUDialect",
    "::mlir::lowering::LoweringDialect", "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect", "::mlir::nvgpu::NVGPUDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect"
  ];
}

def MapThreads : GpuPass<"map-threads"> {
  let summary = "Write each kernel as launches on a GPU, as its schedule says";
  let description = [{
    A kernel becomes a host function of flat buffers, with a `gpu.launch` for
    each step. It first checks that 32 bits can index its tensors. No result
    depends on the order in which threads or blocks run.
  }];
}

def OutlineLaunches : GpuPass<"outline-launches"> {
  let summary = "Move the body of each launch to a function on the device";
  let description = [{
    The functions share one `gpu.module`. Each takes only the buffers and scalars
    that it uses, and repeats the host's arithmetic on those.
  }];
}

def DeferChecks : GpuPass<"defer-checks"> {
  let summary = "Let the device's work go on past a check of its data";
  let description = [{
    Reading a flag would make the host wait in the middle of a call. Where only a
    check needs it, the runtime looks at it later. Kernels stay within their
    buffers whatever the data, so the work in between does no harm.
  }];
}

def LowerToNvvm : GpuPass<"lower-to-nvvm"> {
  let summary = "Convert the device's functions to the NVVM and LLVM dialects";
  let description = [{
    Indices get 32 bits, and one that comes from data saturates. A buffer becomes
    one pointer. Math that is no instruction becomes calls of libdevice.
  }];
}

def SimulateDevice : GpuPass<"simulate-device"> {
  let summary = "Make the device's functions run on the host, in the simulator";
  let description = [{
    It takes what would otherwise be translated to PTX. Each load and store is
    announced to runtime/lowering_simulator.h, whose functions also take the
    place of barriers, shuffles and matrix instructions. libm stands in for
    libdevice. An instruction that the simulator lacks is an error.
  }];
}
