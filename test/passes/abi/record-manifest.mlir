// RUN: lowering-opt %s --lowering-record-manifest --split-input-file --verify-diagnostics | FileCheck %s

// EXAMPLE: --lowering-record-manifest
// A repeated message is listed once, and a kernel that nothing calls is not listed.
// CHECK: lowering.manifest = {checks = ["first", "second"], constants = [64, 3],
// CHECK-SAME: kernels = [{calls = 2 : i64, function = "main", name = "step", target = "x86_64 x86-64-v3 256-bit"}],
// CHECK-SAME: target = {chip = "x86-64-v3", features = "+avx2", triple = "x86_64-linux-gnu"}
module attributes {lowering.target = #lowering.target<triple = "x86_64-linux-gnu", chip = "x86-64-v3", features = "+avx2", vector_bits = 256, registers = 16, cache_bytes = 524288>} {
  func.func @prepare(%w: tensor<2x8xf32>, %mask: tensor<3xi1>) -> (tensor<2x8xf32>, tensor<3xi1>) {
    return %w, %mask : tensor<2x8xf32>, tensor<3xi1>
  }
  func.func @main(%x: tensor<2x8xf32>, %ok: i1) -> tensor<2x8xf32> {
    lowering.assert %ok, "first"
    lowering.assert %ok, "second"
    lowering.assert %ok, "first"
    %0 = lowering.call @step(%x) : (tensor<2x8xf32>) -> tensor<2x8xf32>
    %1 = lowering.call @step(%0) : (tensor<2x8xf32>) -> tensor<2x8xf32>
    return %1 : tensor<2x8xf32>
  }
  func.func private @step(tensor<2x8xf32>) -> tensor<2x8xf32>
  func.func private @unused(tensor<2x8xf32>) -> tensor<2x8xf32>
}
// EXAMPLE-END

// -----

// expected-error @+1 {{the module has no target}}
module {}
