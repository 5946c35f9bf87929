// RUN: lowering-opt %s --lowering-fold-scales --mlir-print-local-scope | FileCheck %s

#id = affine_map<(i, j) -> (i, j)>
#by_column = {indexing_maps = [#id, affine_map<(i, j) -> (j)>, #id], iterator_types = ["parallel", "parallel"]}
#by_row = {indexing_maps = [#id, affine_map<(i, j) -> (i)>, #id], iterator_types = ["parallel", "parallel"]}

// (x w + b) s becomes x (w s) + b s.
// CHECK-LABEL: func @matmul
// CHECK-DAG: %[[S:.*]] = linalg.generic {{.*}} ins(%arg3 :
// CHECK-DAG: %[[B:.*]] = linalg.generic {{.*}} ins(%arg2 :
// CHECK: %[[BS:.*]] = linalg.generic {{.*}} ins(%[[B]], %arg3 :
// CHECK: arith.mulf
// CHECK: %[[WS:.*]] = linalg.generic {{.*}} ins(%arg1, %[[S]] :
// CHECK: arith.mulf
// CHECK: %[[Y:.*]] = lowering.matmul %arg0, %[[WS]]
// CHECK: %[[SUM:.*]] = linalg.generic {{.*}} ins(%[[Y]], %[[BS]] :
// CHECK: arith.addf
// CHECK: return %[[SUM]]
func.func @matmul(%x: tensor<2x4xf32>, %w: tensor<4x8xf32> {lowering.constant}, %b: tensor<8xf32> {lowering.constant}, %s: tensor<8xf32> {lowering.constant}) -> tensor<2x8xf32> {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %biased_init = tensor.empty() : tensor<2x8xf32>
  %biased = linalg.generic #by_column ins(%y, %b : tensor<2x8xf32>, tensor<8xf32>) outs(%biased_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.addf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #by_column ins(%biased, %s : tensor<2x8xf32>, tensor<8xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.mulf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

#pixels = affine_map<(n, p, c) -> (n, p, c)>
#by_channel = {indexing_maps = [#pixels, affine_map<(n, p, c) -> (c)>, #pixels], iterator_types = ["parallel", "parallel", "parallel"]}

// Channel c of group g takes scale 4 g + c.
// CHECK-LABEL: func @grouped_conv
// CHECK: %[[WS:.*]] = linalg.generic {{.*}} -> (d0 * 4 + d3)>{{.*}} ins(%arg1,
// CHECK: %[[Y:.*]] = lowering.conv %arg0, %[[WS]]
// CHECK-NEXT: return %[[Y]]
func.func @grouped_conv(%x: tensor<1x7x6xf32>, %w: tensor<2x3x3x4xf32> {lowering.constant}, %s: tensor<8xf32> {lowering.constant}) -> tensor<1x5x8xf32> {
  %y = lowering.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, low = array<i64: 0>} : (tensor<1x7x6xf32>, tensor<2x3x3x4xf32>) -> tensor<1x5x8xf32>
  %z_init = tensor.empty() : tensor<1x5x8xf32>
  %z = linalg.generic #by_channel ins(%y, %s : tensor<1x5x8xf32>, tensor<8xf32>) outs(%z_init : tensor<1x5x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.mulf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<1x5x8xf32>
  return %z : tensor<1x5x8xf32>
}

// CHECK-LABEL: func @weight_is_an_input
// CHECK: lowering.matmul %arg0, %arg1
func.func @weight_is_an_input(%x: tensor<2x4xf32>, %w: tensor<4x8xf32>, %s: tensor<8xf32> {lowering.constant}) -> tensor<2x8xf32> {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #by_column ins(%y, %s : tensor<2x8xf32>, tensor<8xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.mulf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

// CHECK-LABEL: func @scale_is_an_input
// CHECK: lowering.matmul %arg0, %arg1
func.func @scale_is_an_input(%x: tensor<2x4xf32>, %w: tensor<4x8xf32> {lowering.constant}, %s: tensor<8xf32>) -> tensor<2x8xf32> {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #by_column ins(%y, %s : tensor<2x8xf32>, tensor<8xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.mulf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

// CHECK-LABEL: func @scale_varies_by_row
// CHECK: lowering.matmul %arg0, %arg1
func.func @scale_varies_by_row(%x: tensor<2x4xf32>, %w: tensor<4x8xf32> {lowering.constant}, %s: tensor<2xf32> {lowering.constant}) -> tensor<2x8xf32> {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #by_row ins(%y, %s : tensor<2x8xf32>, tensor<2xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.mulf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

// CHECK-LABEL: func @bias_alone
// CHECK: lowering.matmul %arg0, %arg1
func.func @bias_alone(%x: tensor<2x4xf32>, %w: tensor<4x8xf32> {lowering.constant}, %s: tensor<8xf32> {lowering.constant}) -> tensor<2x8xf32> {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #by_column ins(%y, %s : tensor<2x8xf32>, tensor<8xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.addf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

// CHECK-LABEL: func @product_has_another_user
// CHECK: lowering.matmul %arg0, %arg1
// CHECK-NOT: lowering.matmul
func.func @product_has_another_user(%x: tensor<2x4xf32>, %w: tensor<4x8xf32> {lowering.constant}, %s: tensor<8xf32> {lowering.constant}) -> (tensor<2x8xf32>, tensor<2x8xf32>) {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #by_column ins(%y, %s : tensor<2x8xf32>, tensor<8xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.mulf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %y, %z : tensor<2x8xf32>, tensor<2x8xf32>
}
