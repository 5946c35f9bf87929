// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80' --lowering-map-threads --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=gpu.barrier --implicit-check-not=gpu.shuffle

#row_sums = {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}

// CHECK-LABEL: func private @one_warp(
// CHECK: scf.for {{.*}} step %c32
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: memref.store
func.func private @one_warp(%x: tensor<4x4096xf32>, %init: tensor<4xf32>) -> tensor<4xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 128, lanes = 1, team = 32>} {
  %y = linalg.generic #row_sums ins(%x : tensor<4x4096xf32>) outs(%init : tensor<4xf32>) {
  ^bb0(%in: f32, %total: f32):
    %sum = arith.addf %total, %in : f32
    linalg.yield %sum : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func private @four_warps(
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: gpu.barrier
// CHECK-COUNT-2: gpu.shuffle xor
func.func private @four_warps(%x: tensor<4x4096xf32>, %init: tensor<4xf32>) -> tensor<4xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 128, lanes = 1, team = 128>} {
  %y = linalg.generic #row_sums ins(%x : tensor<4x4096xf32>) outs(%init : tensor<4xf32>) {
  ^bb0(%in: f32, %total: f32):
    %sum = arith.addf %total, %in : f32
    linalg.yield %sum : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// A second launch adds the parts, so the order of the blocks does not matter.
// CHECK-LABEL: func private @split(
// CHECK: %[[PARTS:.*]] = lowering.scratch
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: memref.store {{.*}}, %[[PARTS]]
// CHECK: gpu.launch
// CHECK: memref.load %[[PARTS]]
func.func private @split(%x: tensor<4x4096xf32>, %init: tensor<4xf32>) -> tensor<4xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 128, lanes = 1, team = 32, splits = 8>} {
  %y = linalg.generic #row_sums ins(%x : tensor<4x4096xf32>) outs(%init : tensor<4xf32>) {
  ^bb0(%in: f32, %total: f32):
    %sum = arith.addf %total, %in : f32
    linalg.yield %sum : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}
