// The ops of the pass tests, and those below, must print as text that parses alike.
// DEFINE: %{file} =
// DEFINE: %{check} = lowering-opt --split-input-file %S/../%{file}.mlir -o %t && \
// DEFINE:   lowering-opt --split-input-file --mlir-print-op-generic %t | lowering-opt --split-input-file -o %t.again && diff %t %t.again
// REDEFINE: %{file} = graph/expand-composites
// RUN: %{check}
// REDEFINE: %{file} = graph/lower-convolutions
// RUN: %{check}
// REDEFINE: %{file} = graph/lower-dots
// RUN: %{check}
// REDEFINE: %{file} = graph/lower-gathers
// RUN: %{check}
// REDEFINE: %{file} = graph/lower-pools
// RUN: %{check}
// REDEFINE: %{file} = graph/lower-resizes
// RUN: %{check}
// REDEFINE: %{file} = graph/resolve-sizes
// RUN: %{check}
// REDEFINE: %{file} = abi/record-manifest
// RUN: %{check}
// REDEFINE: %{file} = cpu/emit-kernels/attention
// RUN: %{check}
// REDEFINE: %{file} = cpu/emit-kernels/conv
// RUN: %{check}
// REDEFINE: %{file} = cpu/emit-kernels/loops
// RUN: %{check}
// REDEFINE: %{file} = schedule/outline-kernels
// RUN: %{check}
// REDEFINE: %{file} = graph/lower-sorts
// RUN: %{check}
// REDEFINE: %{file} = cpu/emit-kernels/scan
// RUN: %{check}
// REDEFINE: %{file} = schedule/predict-capacities
// RUN: %{check}
// REDEFINE: %{file} = graph/form-appends
// RUN: %{check}
// REDEFINE: %{file} = abi/apply-abi
// RUN: %{check}

// RUN: lowering-opt %s | lowering-opt | FileCheck %s
func.func @others(%x: tensor<?xf32>, %n: index) -> tensor<4xf32> {
  // CHECK: lowering.bind_sizes %arg0 sizes[%arg1] : tensor<?xf32>
  %0 = lowering.bind_sizes %x sizes[%n] : tensor<?xf32>
  // CHECK: lowering.slice %0 from[%arg1] by[%arg1] : tensor<?xf32> -> tensor<4xf32>
  %1 = lowering.slice %0 from [%n] by [%n] : tensor<?xf32> -> tensor<4xf32>
  // CHECK: lowering.normalize %1 {center, epsilon = 2.500000e-01 : f64}
  %2 = lowering.normalize %1 {center, epsilon = 0.25} : (tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}
