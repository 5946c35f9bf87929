// RUN: lowering-opt %s --split-input-file --verify-diagnostics

func.func @missing_size(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{needs one size for each dynamic dimension}}
  %0 = lowering.reshape %x : (tensor<2x8xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @other_element(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{same element type}}
  %0 = lowering.reshape %x : (tensor<2x8xf32>) -> tensor<16xi32>
  return
}

// -----

func.func @unknown_kernel(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{calls the unknown kernel @step}}
  %0 = lowering.call @step(%x) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @wrong_yield(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{must yield values of its result types}}
  %0 = lowering.kernel "k" : tensor<4xf32> { lowering.yield %x : tensor<2x8xf32> }
  return
}

// -----

// expected-error @+1 {{must be at least 1}}
module attributes {lowering.schedule = #lowering.rows<rows_per_task = 0, lanes = 8>} {}

// -----

// expected-error @+1 {{none below 0}}
module attributes {lowering.schedule = #lowering.loops<tile = [-1], lanes = 1, reduction_lanes = 1>} {}

// -----

// expected-error @+1 {{a multiple of the lanes}}
module attributes {lowering.schedule = #lowering.loops<tile = [12], lanes = 8, reduction_lanes = 1>} {}

// -----

// expected-error @+1 {{prefetch must not be negative}}
module attributes {lowering.schedule = #lowering.tiles<rows = 1, vectors = 1, lanes = 8, unroll = 1, tiles_per_task = 1, prefetch = -1>} {}
