// RUN: lowering-opt %s --lowering-bound-keys | FileCheck %s --implicit-check-not='"bound_keys'

#packed = #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1>

// EXAMPLE: --lowering-bound-keys
#cached = #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1, group = 1>

// CHECK-LABEL: func @cached
// CHECK: %[[BEGIN:.*]] = lowering.kernel "bound_keys_1"
// CHECK: arith.minsi
// CHECK: %[[END:.*]] = lowering.kernel "bound_keys_1"
// CHECK: arith.maxsi
// CHECK: lowering.attention {{.*}} mask %arg3, %[[BEGIN]], %[[END]]
func.func @cached(%q: tensor<1x8xf32>, %k: tensor<8x99xf32>, %v: tensor<99x8xf32>, %mask: tensor<1x99xf32>) -> tensor<1x8xf32> {
  %0 = lowering.kernel "attention" attributes {schedule = #cached} : tensor<1x8xf32> {
    %y = lowering.attention %q, %k, %v mask %mask {scale = 1.0} : (tensor<1x8xf32>, tensor<8x99xf32>, tensor<99x8xf32>, tensor<1x99xf32>) -> tensor<1x8xf32>
    lowering.yield %y : tensor<1x8xf32>
  }
  return %0 : tensor<1x8xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @packed
func.func @packed(%q: tensor<1x8xf32>, %k: tensor<8x99xf32>, %v: tensor<99x8xf32>, %mask: tensor<1x99xf32>) -> tensor<1x8xf32> {
  %0 = lowering.kernel "attention" attributes {schedule = #packed} : tensor<1x8xf32> {
    %y = lowering.attention %q, %k, %v mask %mask {scale = 1.0} : (tensor<1x8xf32>, tensor<8x99xf32>, tensor<99x8xf32>, tensor<1x99xf32>) -> tensor<1x8xf32>
    lowering.yield %y : tensor<1x8xf32>
  }
  return %0 : tensor<1x8xf32>
}

// CHECK-LABEL: func @no_mask
func.func @no_mask(%q: tensor<1x8xf32>, %k: tensor<8x99xf32>, %v: tensor<99x8xf32>) -> tensor<1x8xf32> {
  %0 = lowering.kernel "attention" attributes {schedule = #cached} : tensor<1x8xf32> {
    %y = lowering.attention %q, %k, %v {scale = 1.0} : (tensor<1x8xf32>, tensor<8x99xf32>, tensor<99x8xf32>) -> tensor<1x8xf32>
    lowering.yield %y : tensor<1x8xf32>
  }
  return %0 : tensor<1x8xf32>
}
