// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80' --lowering-map-threads --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=lowering.scratch --implicit-check-not='gpu.launch '

// One launch, whose scores reach no global memory.
// CHECK-LABEL: func private @attention(
// CHECK: gpu.launch
// CHECK: scf.for
// CHECK: gpu.barrier
// CHECK: math.fma
// CHECK-COUNT-3: gpu.shuffle xor
// CHECK: math.exp
// CHECK: gpu.barrier
// CHECK: math.fma
// CHECK: arith.divf
// CHECK: vector.store {{.*}} memref<?xf32>,
func.func private @attention(%q: tensor<64x16xf32>, %k: tensor<16x128xf32>, %v: tensor<128x16xf32>) -> tensor<64x16xf32>
    attributes {lowering.schedule = #lowering.blocks<rows = 16, columns = 32, depth = 16, warps_down = 4, warps_across = 1>} {
  %y = lowering.attention %q, %k, %v {scale = 0.25} : (tensor<64x16xf32>, tensor<16x128xf32>, tensor<128x16xf32>) -> tensor<64x16xf32>
  return %y : tensor<64x16xf32>
}

// -----

// expected-error @+1 {{attention has one warp across}}
func.func private @across(%q: tensor<64x16xf32>, %k: tensor<16x128xf32>, %v: tensor<128x16xf32>) -> tensor<64x16xf32>
    attributes {lowering.schedule = #lowering.blocks<rows = 16, columns = 32, depth = 16, warps_down = 2, warps_across = 2>} {
  %y = lowering.attention %q, %k, %v {scale = 0.25} : (tensor<64x16xf32>, tensor<16x128xf32>, tensor<128x16xf32>) -> tensor<64x16xf32>
  return %y : tensor<64x16xf32>
}
