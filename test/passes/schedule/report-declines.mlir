// RUN: lowering-opt %s --lowering-lower-dots --lowering-report-declines --split-input-file --verify-diagnostics | FileCheck %s

// The reasons themselves are tested in ../declines/.

// EXAMPLE: --lowering-lower-dots --lowering-report-declines
// CHECK: lowering.declined = [{location = {{.*}}, op = "matmul", reason = "the tiled kernel computes in float32, and this is int32"}]
func.func @i32(%a: tensor<4xi32>) -> tensor<i32> {
  // expected-remark @+1 {{matmul: the tiled kernel computes in float32, and this is int32}}
  %0 = lowering.dot %a, %a {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 0>, rhs_contracted = array<i64: 0>}
      : (tensor<4xi32>, tensor<4xi32>) -> tensor<i32>
  return %0 : tensor<i32>
}
// EXAMPLE-END

// -----

// A pass adds to the list that earlier ones have left.
// CHECK: lowering.declined = [{location = {{.*}}, op = "first", reason = "why"}, {location = {{.*}}, op = "matmul",
// expected-remark @unknown {{first: why}}
module attributes {lowering.declined = [{location = loc(unknown), op = "first", reason = "why"}]} {
  func.func @i32(%a: tensor<4xi32>) -> tensor<i32> {
    // expected-remark @+1 {{matmul: }}
    %0 = lowering.dot %a, %a {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 0>, rhs_contracted = array<i64: 0>}
        : (tensor<4xi32>, tensor<4xi32>) -> tensor<i32>
    return %0 : tensor<i32>
  }
}

// -----

// expected-error @+1 {{an entry of lowering.declined needs a location, an op and a reason}}
module attributes {lowering.declined = [{op = "first"}]} {}
