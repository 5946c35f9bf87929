// RUN: lowering-opt %s --lowering-lower-gathers --cse --mlir-print-local-scope | FileCheck %s

// EXAMPLE: --lowering-lower-gathers --cse
// The row is clamped to [0, 9]. The column, which no index moves, is not.
// CHECK-LABEL: func @embedding
// CHECK: linalg.generic {{.*}} ins(%arg1 : tensor<3xi64>) outs(%{{.*}} : tensor<3x8xf32>)
// CHECK: %[[ID:.*]] = arith.index_cast %in
// CHECK: %[[BELOW:.*]] = arith.minsi %[[ID]], %c9
// CHECK: %[[ROW:.*]] = arith.maxsi %[[BELOW]], %c0
// CHECK: %[[COLUMN:.*]] = linalg.index 1
// CHECK: tensor.extract %arg0[%[[ROW]], %[[COLUMN]]]
func.func @embedding(%table: tensor<10x8xf32>, %ids: tensor<3xi64>) -> tensor<3x8xf32> {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %0 = lowering.gather %table, %ids, %c1, %c8 {offset_dims = array<i64: 1>, collapsed_dims = array<i64: 0>, start_dims = array<i64: 0>, index_vector_dim = 1}
      : (tensor<10x8xf32>, tensor<3xi64>, index, index) -> tensor<3x8xf32>
  return %0 : tensor<3x8xf32>
}
// EXAMPLE-END

// Each index is a pair, and a slice of 4 columns starts at column 4 at most.
// CHECK-LABEL: func @slices
// CHECK: linalg.generic {{.*}} -> (d0, 0)>, {{.*}} -> (d0, 1)>{{.*}} ins(%arg1, %arg1 :
// CHECK: arith.minsi %{{.*}}, %c9
// CHECK: %[[ROW:.*]] = arith.maxsi
// CHECK: arith.minsi %{{.*}}, %c4
// CHECK: %[[START:.*]] = arith.maxsi
// CHECK: %[[COLUMN:.*]] = arith.addi %{{.*}}, %[[START]]
// CHECK: tensor.extract %arg0[%[[ROW]], %[[COLUMN]]]
func.func @slices(%source: tensor<10x8xf32>, %starts: tensor<3x2xi32>) -> tensor<3x4xf32> {
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %0 = lowering.gather %source, %starts, %c1, %c4 {offset_dims = array<i64: 1>, collapsed_dims = array<i64: 0>, start_dims = array<i64: 0, 1>, index_vector_dim = 1}
      : (tensor<10x8xf32>, tensor<3x2xi32>, index, index) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: func @plain_read_is_not_clamped
// CHECK-NEXT: tensor.extract %arg0[%arg1]
func.func @plain_read_is_not_clamped(%x: tensor<8xf32>, %i: index) -> f32 {
  %0 = tensor.extract %x[%i] : tensor<8xf32>
  return %0 : f32
}
