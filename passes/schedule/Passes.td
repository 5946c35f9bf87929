// Deciding how each kernel runs, and which kernels run before the first call.

include "mlir/Pass/PassBase.td"

class SchedulePass<string flag> : Pass<"lowering-" # flag, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::lowering::LoweringDialect",
    "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"
  ];
}

def AttachTarget : SchedulePass<"attach-target"> {
  let summary = "Record the target and its vector registers on the module";
  let description = [{
    The passes that choose schedules and emit code read it from there.
  }];
  let options = [
    Option<"triple", "triple", "std::string", "",
           "The target triple; with none, the target is this machine">,
    Option<"chip", "chip", "std::string", "", "The CPU or GPU, as LLVM names it">,
    Option<"features", "features", "std::string", "",
           "Features beyond the chip's, such as +avx2,+fma, or a GPU's +tf32 and +simulated">
  ];
}

def SplitKernels : SchedulePass<"split-kernels"> {
  let summary = "Take kernels apart where a schedule file says so";
  let description = [{
    A kernel whose root computes its inputs, or has an epilogue, is marked with
    that choice. Where the file turns one off, those ops become kernels of their
    own. The part with the root keeps the kernel's structure, and so its schedule.
  }];
  let options = [
    Option<"overrides", "overrides", "std::string", "",
           "A schedule file, of which it reads `fuse_inputs` and `fuse_epilogue`">
  ];
}

def SelectSchedules : SchedulePass<"select-schedules"> {
  let summary = "Give a schedule to each kernel that has none";
  let description = [{
    The choice depends on the kernel's shapes and the module's target alone.
  }];
  let options = [
    Option<"overrides", "overrides", "std::string", "",
           "A schedule file, whose fields take the place of the defaults">
  ];
}

def PackPanels : SchedulePass<"pack-panels"> {
  let summary = "Store right-hand sides in the order in which tiles read them";
  let description = [{
    Whatever a kernel computes for such an operand moves to a new kernel, which
    writes panels as wide as the schedule's tile. For a weight, that kernel
    runs only once. A Winograd convolution also gets its transformed filter.
  }];
}

def BoundKeys : SchedulePass<"bound-keys"> {
  let summary = "Find the first and the last key that a mask lets each query see";
  let description = [{
    Attention whose schedule has a `group` gets these from two new kernels, and
    reads no key outside them. Layers with one mask share those kernels' results.
    Only a score of -inf hides a key: a row of finite scores, however low, gives
    weight to its keys.
  }];
}

def OutlineKernels : SchedulePass<"outline-kernels"> {
  let summary = "Turn kernels into calls of functions, shared where equal";
  let description = [{
    A function's name ends in a hash of its body and its schedule. A
    `lowering.external` becomes a call of a declaration.
  }];
}

def HoistConstants : SchedulePass<"hoist-constants"> {
  let summary = "Move the work on weights from `main` to `prepare`";
  let description = [{
    `prepare` takes the weights and returns the constants that `main` needs.
    `main` then takes those in place of the weights. An 8-bit weight stays 8-bit.
  }];
}

def ReuseArguments : SchedulePass<"reuse-arguments"> {
  let summary = "Let scatters overwrite state and written inputs";
  let description = [{
    A scatter into an argument with `lowering.updated_by` needs no copy of it,
    if nothing reads the old value afterwards. That holds inside branches too,
    but not inside loops. The scatter first has the runtime remember what it
    overwrites, so that a call that fails changes nothing. On a GPU, whose checks
    come late, the pass does nothing.
  }];
}

def PredictCapacities : SchedulePass<"predict-capacities"> {
  let summary = "Find out before a loop how large its growing tensors will be";
  let description = [{
    Where the trip count and the sizes follow from scalars alone, a copy of the
    loop without its kernels runs first. The real one then never moves a buffer.
  }];
}

def ReportDeclines : SchedulePass<"report-declines"> {
  let summary = "Say in remarks why ops did not get a fast kernel";
  let description = [{
    A pass that declines such a kernel adds the op's location, its name and the
    reason to the module's `lowering.declined`, which `lowering explain` reads.
    This pass shows that list, and is in no pipeline.
  }];
}
