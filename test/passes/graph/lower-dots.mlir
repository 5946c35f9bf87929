// RUN: lowering-opt %s --lowering-lower-dots --cse --mlir-print-local-scope | FileCheck %s

// Operands that are already in order are not touched.
// CHECK-LABEL: func @batched
// CHECK-NEXT: %[[PRODUCT:.*]] = lowering.matmul %arg0, %arg1 {batch_rank = 1 : i64}
// CHECK-NEXT: return %[[PRODUCT]]
func.func @batched(%a: tensor<2x3x4xf32>, %b: tensor<2x4x5xf32>) -> tensor<2x3x5xf32> {
  %0 = lowering.dot %a, %b {lhs_batch = array<i64: 0>, rhs_batch = array<i64: 0>, lhs_contracted = array<i64: 2>, rhs_contracted = array<i64: 1>}
      : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}

// EXAMPLE: --lowering-lower-dots
// CHECK-LABEL: func @linear_transposes_its_weight
// CHECK: %[[W:.*]] = linalg.generic {{.*}} ins(%arg1 : tensor<5x4xf32>) outs(%{{.*}} : tensor<4x5xf32>)
// CHECK: lowering.matmul %arg0, %[[W]] {batch_rank = 0 : i64} {{.*}} -> tensor<2x3x5xf32>
func.func @linear_transposes_its_weight(%x: tensor<2x3x4xf32>, %w: tensor<5x4xf32>) -> tensor<2x3x5xf32> {
  %0 = lowering.dot %x, %w {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 2>, rhs_contracted = array<i64: 1>}
      : (tensor<2x3x4xf32>, tensor<5x4xf32>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @depths_and_columns_are_merged
// CHECK: %[[PRODUCT:.*]] = lowering.matmul {{.*}} (tensor<2x12xf32>, tensor<12x30xf32>)
// CHECK: lowering.reshape %[[PRODUCT]] {{.*}} -> tensor<2x5x6xf32>
func.func @depths_and_columns_are_merged(%a: tensor<2x3x4xf32>, %b: tensor<3x4x5x6xf32>) -> tensor<2x5x6xf32> {
  %0 = lowering.dot %a, %b {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1, 2>, rhs_contracted = array<i64: 0, 1>}
      : (tensor<2x3x4xf32>, tensor<3x4x5x6xf32>) -> tensor<2x5x6xf32>
  return %0 : tensor<2x5x6xf32>
}

// CHECK-LABEL: func @dynamic_rows
// CHECK: tensor.dim %arg0
// CHECK: lowering.matmul %{{.*}}, %arg1 sizes[%{{.*}}] {{.*}} -> tensor<?x5xf32>
func.func @dynamic_rows(%a: tensor<?x4xf32>, %b: tensor<4x5xf32>) -> tensor<?x5xf32> {
  %0 = lowering.dot %a, %b {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1>, rhs_contracted = array<i64: 0>}
      : (tensor<?x4xf32>, tensor<4x5xf32>) -> tensor<?x5xf32>
  return %0 : tensor<?x5xf32>
}

// CHECK-LABEL: func @integers_are_no_matmul
// CHECK-NOT: lowering.matmul
// CHECK: linalg.generic {{.*}}-> (d0, d2)>, {{.*}}-> (d2, d1)>, {{.*}} ["parallel", "parallel", "reduction"]} ins(%arg0, %arg1
// CHECK: arith.muli
// CHECK: arith.addi
func.func @integers_are_no_matmul(%a: tensor<3x4xi32>, %b: tensor<4x5xi32>) -> tensor<3x5xi32> {
  %0 = lowering.dot %a, %b {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1>, rhs_contracted = array<i64: 0>}
      : (tensor<3x4xi32>, tensor<4x5xi32>) -> tensor<3x5xi32>
  return %0 : tensor<3x5xi32>
}
