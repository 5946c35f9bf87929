// RUN: lowering-opt %s --lowering-verify-graph --split-input-file --verify-diagnostics

func.func @accepted(%x: tensor<2x4xf32>, %bytes: tensor<4xi8>, %ok: tensor<i1>) -> (tensor<2x4xf32>, tensor<2x2xi8>) {
  %holds = tensor.extract %ok[] : tensor<i1>
  lowering.assert %holds, "message"
  %0 = lowering.softmax %x : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %1 = lowering.reshape %bytes : (tensor<4xi8>) -> tensor<2x2xi8>
  return %0, %1 : tensor<2x4xf32>, tensor<2x2xi8>
}

// -----

// EXAMPLE: --lowering-verify-graph
func.func @every_op_is_reported(%x: tensor<4xf32>, %half: tensor<4xf16>, %nibbles: tensor<4xi4>) {
  // expected-error @+1 {{no code for 'f16' values: convert them to float32}}
  %0 = lowering.reshape %half : (tensor<4xf16>) -> tensor<2x2xf16>
  // expected-error @+1 {{no code for 'i4' values}}
  %1 = lowering.reshape %nibbles : (tensor<4xi4>) -> tensor<2x2xi4>
  // expected-error @+1 {{no code for 'math.sin' in this form}}
  %2 = math.sin %x : tensor<4xf32>
  // expected-error @+1 {{no code for 'lowering.resize' in this form}}
  %3 = lowering.resize nearest %x {axes = array<i64: 0>, scales = array<f64: 0.0>} : (tensor<4xf32>) -> tensor<8xf32>
  return
}
// EXAMPLE-END

// -----

func.func @scattered_result(%x: tensor<2x4xf32>) {
  %empty = tensor.empty() : tensor<4x2xf32>
  // expected-error @+1 {{no code for 'linalg.generic' in this form}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j, i)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<2x4xf32>) outs(%empty : tensor<4x2xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4x2xf32>
  return
}

// -----

// Two ops that come from one of the user's give one error, which names it.
func.func @named_once(%x: tensor<4xf32>) {
  // expected-error @unknown {{wave: the back end has no code for 'math.sin'}}
  %0 = math.sin %x : tensor<4xf32> loc("wave")
  %1 = math.cos %0 : tensor<4xf32> loc("wave")
  return
}
