// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80' --lowering-map-threads --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=atomic

// CHECK-LABEL: func private @scan(
// CHECK-COUNT-5: gpu.shuffle up
func.func private @scan(%x: tensor<5x100xf32>, %init: f32) -> tensor<5x100xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 128, lanes = 1, team = 32>} {
  %0 = lowering.scan %x from %init along 1 : (tensor<5x100xf32>, f32) -> tensor<5x100xf32> {
  ^bb0(%total: f32, %element: f32):
    %sum = arith.addf %total, %element : f32
    lowering.yield %sum : f32
  }
  return %0 : tensor<5x100xf32>
}

// A thread takes its columns through all five windows, so it needs no atomics.
// CHECK-LABEL: func private @scatter(
// CHECK: gpu.launch
// CHECK: scf.for {{.*}} to %c5
// CHECK: arith.addf {{.*}} vector<4xf32>
func.func private @scatter(%new: tensor<5x1x16xf32>, %at: tensor<5x1xi64>) -> tensor<9x16xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 32, lanes = 4>} {
  %target = tensor.empty() : tensor<0xf32>
  %0 = lowering.scatter %new into %target at %at {dims = array<i64: 0>}
      : (tensor<0xf32>, tensor<5x1x16xf32>, tensor<5x1xi64>) -> tensor<9x16xf32> {
  ^bb0(%old: f32, %update: f32):
    %sum = arith.addf %old, %update : f32
    lowering.yield %sum : f32
  }
  return %0 : tensor<9x16xf32>
}

// CHECK-LABEL: func private @argsort(
// CHECK: gpu.launch
// CHECK: arith.cmpf olt
func.func private @argsort(%x: tensor<5x16xf32>) -> tensor<5x16xi64>
    attributes {lowering.schedule = #lowering.threads<threads = 128, lanes = 1>} {
  %0 = lowering.argsort %x along 1 : (tensor<5x16xf32>) -> tensor<5x16xi64> {
  ^bb0(%a: f32, %b: f32):
    %less = arith.cmpf olt, %a, %b : f32
    lowering.yield %less : i1
  }
  return %0 : tensor<5x16xi64>
}
