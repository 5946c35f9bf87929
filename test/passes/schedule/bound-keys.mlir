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

// The last term that can give -inf is the one that is searched.
// CHECK-LABEL: func @hiding_region
// CHECK: %[[BEGIN:.*]] = lowering.kernel "bound_keys_1"
// CHECK: ins(%arg4 : tensor<1x99xi1>)
// CHECK: %[[END:.*]] = lowering.kernel "bound_keys_1"
// CHECK: lowering.attention {{.*}} mask %arg3, %arg4, %arg5, %[[BEGIN]], %[[END]]
func.func @hiding_region(%q: tensor<1x8xf32>, %k: tensor<8x99xf32>, %v: tensor<99x8xf32>, %bias: tensor<1x99xf32>, %mask: tensor<1x99xi1>, %sinks: tensor<1xf32>) -> tensor<1x8xf32> {
  %0 = lowering.kernel "attention" attributes {schedule = #cached} : tensor<1x8xf32> {
    %y = lowering.attention %q, %k, %v mask %bias, %mask, %sinks {scale = 1.0} : (tensor<1x8xf32>, tensor<8x99xf32>, tensor<99x8xf32>, tensor<1x99xf32>, tensor<1x99xi1>, tensor<1xf32>) -> tensor<1x8xf32> {
    ^bb0(%product: f32, %term: f32, %sees: i1):
      %hidden = arith.constant 0xFF800000 : f32
      %sum = arith.addf %product, %term : f32
      %score = arith.select %sees, %sum, %hidden : f32
      lowering.yield %score : f32
    }
    lowering.yield %y : tensor<1x8xf32>
  }
  return %0 : tensor<1x8xf32>
}

// Neither term hides a key: this score takes the place of a bias of -inf too.
// CHECK-LABEL: func @finite_masked_score
func.func @finite_masked_score(%q: tensor<1x8xf32>, %k: tensor<8x99xf32>, %v: tensor<99x8xf32>, %bias: tensor<1x99xf32>, %mask: tensor<1x99xi1>, %sinks: tensor<1xf32>) -> tensor<1x8xf32> {
  %0 = lowering.kernel "attention" attributes {schedule = #cached} : tensor<1x8xf32> {
    %y = lowering.attention %q, %k, %v mask %bias, %mask, %sinks {scale = 1.0} : (tensor<1x8xf32>, tensor<8x99xf32>, tensor<99x8xf32>, tensor<1x99xf32>, tensor<1x99xi1>, tensor<1xf32>) -> tensor<1x8xf32> {
    ^bb0(%product: f32, %term: f32, %sees: i1):
      %hidden = arith.constant -1.0e4 : f32
      %sum = arith.addf %product, %term : f32
      %score = arith.select %sees, %sum, %hidden : f32
      lowering.yield %score : f32
    }
    lowering.yield %y : tensor<1x8xf32>
  }
  return %0 : tensor<1x8xf32>
}
