// RUN: lowering-opt %s --lowering-lower-dots --lowering-report-declines --verify-diagnostics -o /dev/null

func.func @dot_f32(%a: tensor<4x4xf32>) {
  %0 = lowering.dot %a, %a {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1>, rhs_contracted = array<i64: 0>}
      : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

func.func @dot_f64(%a: tensor<4x4xf64>) {
  %0 = lowering.dot %a, %a {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1>, rhs_contracted = array<i64: 0>}
      : (tensor<4x4xf64>, tensor<4x4xf64>) -> tensor<4x4xf64>
  return
}

func.func @dot_f16(%a: tensor<4x4xf16>) {
  // expected-remark @+1 {{matmul: the tiled kernel computes in float32, and this is float16}}
  %0 = lowering.dot %a, %a {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1>, rhs_contracted = array<i64: 0>}
      : (tensor<4x4xf16>, tensor<4x4xf16>) -> tensor<4x4xf16>
  return
}

func.func @dot_i32(%a: tensor<4x4xi32>) {
  // expected-remark @+1 {{matmul: the tiled kernel computes in float32, and this is int32}}
  %0 = lowering.dot %a, %a {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1>, rhs_contracted = array<i64: 0>}
      : (tensor<4x4xi32>, tensor<4x4xi32>) -> tensor<4x4xi32>
  return
}

func.func @dot_i8(%a: tensor<4x4xi8>) {
  // expected-remark @+1 {{matmul: the tiled kernel computes in float32, and this is int8 or uint8}}
  %0 = lowering.dot %a, %a {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1>, rhs_contracted = array<i64: 0>}
      : (tensor<4x4xi8>, tensor<4x4xi8>) -> tensor<4x4xi8>
  return
}

func.func @dot_i1(%a: tensor<4x4xi1>) {
  // expected-remark @+1 {{matmul: the tiled kernel computes in float32, and this is bool}}
  %0 = lowering.dot %a, %a {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1>, rhs_contracted = array<i64: 0>}
      : (tensor<4x4xi1>, tensor<4x4xi1>) -> tensor<4x4xi1>
  return
}
