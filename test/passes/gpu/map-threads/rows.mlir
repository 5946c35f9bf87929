// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80' --lowering-map-threads --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=vector.load --implicit-check-not=gpu.barrier

// A short row is read once, and stays in registers.
// CHECK-LABEL: func private @softmax(
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: math.exp
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: vector.store
func.func private @softmax(%x: tensor<8x128xf32>) -> tensor<8x128xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 128, lanes = 4, team = 32>} {
  %y = lowering.softmax %x : (tensor<8x128xf32>) -> tensor<8x128xf32>
  return %y : tensor<8x128xf32>
}

// A long one is read for its mean, its variance and the result.
// CHECK-LABEL: func private @normalize(
// CHECK-COUNT-2: vector.load
// CHECK: math.sqrt
// CHECK: vector.load
func.func private @normalize(%x: tensor<8x4096xf32>) -> tensor<8x4096xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 128, lanes = 4, team = 32>} {
  %y = lowering.normalize %x {center, epsilon = 1.0e-5} : (tensor<8x4096xf32>) -> tensor<8x4096xf32>
  return %y : tensor<8x4096xf32>
}
