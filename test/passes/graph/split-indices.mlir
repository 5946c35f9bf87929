// RUN: lowering-opt %s --lowering-split-indices --cse | FileCheck %s --implicit-check-not=lowering.concat

// CHECK-LABEL: func @each_row_to_itself
// CHECK: arith.select
// CHECK: lowering.scatter {{.*}} {ascends = 0
func.func @each_row_to_itself(%x: tensor<4x9xf32>, %index: tensor<4x9x1xi64>, %updates: tensor<4x9x1x1xf32>) -> tensor<4x9xf32> {
  %empty = tensor.empty() : tensor<4x9x1xi64>
  %row = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel"]}
      outs(%empty : tensor<4x9x1xi64>) {
  ^bb0(%unused: i64):
    %i = linalg.index 0 : index
    %number = arith.index_cast %i : index to i64
    linalg.yield %number : i64
  } -> tensor<4x9x1xi64>
  %starts = lowering.concat %row, %index along 2 : (tensor<4x9x1xi64>, tensor<4x9x1xi64>) -> tensor<4x9x2xi64>
  %0 = lowering.scatter %updates into %x at %starts {dims = array<i64: 0, 1>}
      : (tensor<4x9xf32>, tensor<4x9x1x1xf32>, tensor<4x9x2xi64>) -> tensor<4x9xf32> {
  ^bb0(%old: f32, %new: f32):
    lowering.yield %new : f32
  }
  return %0 : tensor<4x9xf32>
}

// CHECK-LABEL: func @rows_may_collide
// CHECK: lowering.scatter {{.*}} {dims =
func.func @rows_may_collide(%x: tensor<4x9xf32>, %index: tensor<4x9x1xi64>, %updates: tensor<4x9x1x1xf32>) -> tensor<4x9xf32> {
  %empty = tensor.empty() : tensor<4x9x1xi64>
  %row = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel"]}
      outs(%empty : tensor<4x9x1xi64>) {
  ^bb0(%unused: i64):
    %i = linalg.index 0 : index
    %number = arith.index_cast %i : index to i64
    linalg.yield %number : i64
  } -> tensor<4x9x1xi64>
  %starts = lowering.concat %index, %row along 2 : (tensor<4x9x1xi64>, tensor<4x9x1xi64>) -> tensor<4x9x2xi64>
  %0 = lowering.scatter %updates into %x at %starts {dims = array<i64: 0, 1>}
      : (tensor<4x9xf32>, tensor<4x9x1x1xf32>, tensor<4x9x2xi64>) -> tensor<4x9xf32> {
  ^bb0(%old: f32, %new: f32):
    lowering.yield %new : f32
  }
  return %0 : tensor<4x9xf32>
}

// EXAMPLE: --lowering-split-indices --cse
// CHECK-LABEL: func @one_entry
// CHECK: linalg.generic {{.*}} ins(%arg1 :
func.func @one_entry(%a: tensor<4x1xi64>, %b: tensor<4x1xi64>) -> tensor<4xi64> {
  %stack = lowering.concat %a, %b along 1 : (tensor<4x1xi64>, tensor<4x1xi64>) -> tensor<4x2xi64>
  %empty = tensor.empty() : tensor<4xi64>
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i, 1)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%stack : tensor<4x2xi64>) outs(%empty : tensor<4xi64>) {
  ^bb0(%entry: i64, %unused: i64):
    linalg.yield %entry : i64
  } -> tensor<4xi64>
  return %0 : tensor<4xi64>
}
// EXAMPLE-END
