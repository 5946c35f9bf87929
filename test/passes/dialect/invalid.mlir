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

// expected-error @+1 {{rows_per_task must be from 1}}
module attributes {lowering.schedule = #lowering.rows<rows_per_task = 0, lanes = 8>} {}

// -----

// expected-error @+1 {{each size in tile must be from 0}}
module attributes {lowering.schedule = #lowering.loops<tile = [-1], lanes = 1, reduction_lanes = 1>} {}

// -----

// expected-error @+1 {{a multiple of lanes}}
module attributes {lowering.schedule = #lowering.loops<tile = [12], lanes = 8, reduction_lanes = 1>} {}

// -----

// expected-error @+1 {{prefetch must be from 0}}
module attributes {lowering.schedule = #lowering.tiles<rows = 1, vectors = 1, lanes = 8, unroll = 1, tiles_per_task = 1, prefetch = -1>} {}

// -----

func.func @loses_elements(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{as many elements}}
  %0 = lowering.reshape %x : (tensor<2x3xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @wrong_depth(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{to give [b.., m.., n]}}
  %0 = lowering.matmul %x, %x {batch_rank = 0} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @too_few_panels(%x: tensor<2x3xf32>, %w: tensor<1x3x8xf32>) {
  // expected-error @+1 {{to give [b.., m.., n]}}
  %0 = lowering.matmul %x, %w {batch_rank = 0, packed} : (tensor<2x3xf32>, tensor<1x3x8xf32>) -> tensor<2x9xf32>
  return
}

// -----

func.func @wrong_channels(%x: tensor<1x5x3xf32>, %w: tensor<1x1x4x8xf32>) {
  // expected-error @+1 {{fits its channels}}
  %0 = lowering.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, low = array<i64: 0>} : (tensor<1x5x3xf32>, tensor<1x1x4x8xf32>) -> tensor<1x5x8xf32>
  return
}

// -----

func.func @keys_not_transposed(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{to give [b.., q, v]}}
  %0 = lowering.attention %x, %x, %x {scale = 1.0} : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @boolean_to_add(%x: tensor<2x2xf32>, %mask: tensor<2x2xi1>) {
  // expected-error @+1 {{at most one mask of f32, or a region}}
  %0 = lowering.attention %x, %x, %x mask %mask {scale = 1.0} : (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xi1>) -> tensor<2x2xf32>
  return
}

// -----

func.func @too_many_sinks(%x: tensor<2x2xf32>, %sinks: tensor<3xf32>) {
  // expected-error @+1 {{a sink for each query}}
  %0 = lowering.attention %x, %x, %x mask %sinks {scale = 1.0} : (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @short_strides(%x: tensor<2x3xf32>, %init: tensor<f32>) {
  // expected-error @+1 {{for each dimension}}
  %0 = lowering.pool %x, %init {combiner = "arith.addf", window = array<i64: 1, 1>, strides = array<i64: 1>, low = array<i64: 0, 0>, high = array<i64: 0, 0>, dilations = array<i64: 1, 1>} : (tensor<2x3xf32>, tensor<f32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @ragged_inputs(%x: tensor<2x3xf32>, %y: tensor<2x4xf32>) {
  // expected-error @+1 {{differ only along the axis}}
  %0 = lowering.concat %x, %y along 0 : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @no_answer(%go: i1, %x: tensor<2xf32>) {
  // expected-error @+1 {{a body that yields them and an i1}}
  %0 = lowering.loop %go(%x) : (tensor<2xf32>) -> tensor<2xf32> {
  ^bb0(%carry: tensor<2xf32>):
    lowering.yield %carry : tensor<2xf32>
  }
  return
}

// -----

func.func @short_starts(%x: tensor<4x4xf32>, %at: tensor<1xi64>) {
  // expected-error @+1 {{starts of [b.., dim]}}
  %0 = lowering.scatter %x into %x at %at {dims = array<i64: 0, 1>} : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<1xi64>) -> tensor<4x4xf32> {
  ^bb0(%old: f32, %new: f32):
    lowering.yield %new : f32
  }
  return
}

// -----

func.func @no_comparison(%x: tensor<4xf32>) {
  // expected-error @+1 {{a body that compares them}}
  %0 = lowering.argsort %x along 0 : (tensor<4xf32>) -> tensor<4xi64> {
  ^bb0(%a: f32, %b: f32):
    lowering.yield %a : f32
  }
  return
}
