// RUN: lowering-opt %s --lowering-propagate-layouts --mlir-print-local-scope | FileCheck %s

#id = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
#zip = {indexing_maps = [#id, #id, #id], iterator_types = ["parallel", "parallel"]}
#transpose = {indexing_maps = [affine_map<(i, j) -> (j, i)>, #id], iterator_types = ["parallel", "parallel"]}
#broadcast = {indexing_maps = [affine_map<(i, j) -> (j)>, #id], iterator_types = ["parallel", "parallel"]}

// EXAMPLE: --lowering-propagate-layouts
// CHECK-LABEL: func @transposes_cancel
// CHECK-NOT: tensor<8x4xf32>
// CHECK: %[[Y:.*]] = linalg.generic {{.*}} ins(%arg0 : tensor<4x8xf32>) outs(%{{.*}} : tensor<4x8xf32>)
// CHECK: math.exp
// CHECK-NOT: linalg.generic
// CHECK: return %[[Y]]
func.func @transposes_cancel(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %there_init = tensor.empty() : tensor<8x4xf32>
  %there = linalg.generic #transpose ins(%x : tensor<4x8xf32>) outs(%there_init : tensor<8x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<8x4xf32>
  %y_init = tensor.empty() : tensor<8x4xf32>
  %y = linalg.generic #map ins(%there : tensor<8x4xf32>) outs(%y_init : tensor<8x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %r = math.exp %in : f32
    linalg.yield %r : f32
  } -> tensor<8x4xf32>
  %back_init = tensor.empty() : tensor<4x8xf32>
  %back = linalg.generic #transpose ins(%y : tensor<8x4xf32>) outs(%back_init : tensor<4x8xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4x8xf32>
  return %back : tensor<4x8xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @broadcast_joins_its_user
// CHECK-NOT: linalg.generic
// CHECK: linalg.generic {{.*}} -> (d1)>{{.*}} ins(%arg0, %arg1 :
func.func @broadcast_joins_its_user(%x: tensor<4x8xf32>, %b: tensor<8xf32>) -> tensor<4x8xf32> {
  %wide_init = tensor.empty() : tensor<4x8xf32>
  %wide = linalg.generic #broadcast ins(%b : tensor<8xf32>) outs(%wide_init : tensor<4x8xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4x8xf32>
  %y_init = tensor.empty() : tensor<4x8xf32>
  %y = linalg.generic #zip ins(%x, %wide : tensor<4x8xf32>, tensor<4x8xf32>) outs(%y_init : tensor<4x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.addf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// CHECK-LABEL: func @data_movement_follows
func.func @data_movement_follows(%x: tensor<4x8xf32>) -> tensor<16x9xf32> {
  %there_init = tensor.empty() : tensor<8x4xf32>
  %there = linalg.generic #transpose ins(%x : tensor<4x8xf32>) outs(%there_init : tensor<8x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<8x4xf32>
  // CHECK: %[[RESIZED:.*]] = lowering.resize linear %arg0 {axes = array<i64: 0>{{.*}} -> tensor<9x8xf32>
  %resized = lowering.resize linear %there {axes = array<i64: 1>, scales = array<f64: 0.0>} : (tensor<8x4xf32>) -> tensor<8x9xf32>
  // CHECK: %[[JOINED:.*]] = lowering.concat %[[RESIZED]], %[[RESIZED]] along 1 {{.*}} -> tensor<9x16xf32>
  %joined = lowering.concat %resized, %resized along 0 : (tensor<8x9xf32>, tensor<8x9xf32>) -> tensor<16x9xf32>
  // CHECK: %[[RESULT:.*]] = linalg.generic {{.*}} ins(%[[JOINED]] : {{.*}} outs(%{{.*}} : tensor<16x9xf32>)
  // CHECK: return %[[RESULT]]
  return %joined : tensor<16x9xf32>
}

// CHECK-LABEL: func @reshape_splits_a_dimension
// CHECK: lowering.reshape %arg0 : (tensor<6x8xf32>) -> tensor<2x3x8xf32>
func.func @reshape_splits_a_dimension(%x: tensor<6x8xf32>) -> tensor<8x2x3xf32> {
  %there_init = tensor.empty() : tensor<8x6xf32>
  %there = linalg.generic #transpose ins(%x : tensor<6x8xf32>) outs(%there_init : tensor<8x6xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<8x6xf32>
  %y = lowering.reshape %there : (tensor<8x6xf32>) -> tensor<8x2x3xf32>
  return %y : tensor<8x2x3xf32>
}

// CHECK-LABEL: func @reshape_joins_swapped_dimensions
// CHECK: %[[THERE:.*]] = linalg.generic
// CHECK: lowering.reshape %[[THERE]]
func.func @reshape_joins_swapped_dimensions(%x: tensor<6x8xf32>) -> tensor<48xf32> {
  %there_init = tensor.empty() : tensor<8x6xf32>
  %there = linalg.generic #transpose ins(%x : tensor<6x8xf32>) outs(%there_init : tensor<8x6xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<8x6xf32>
  %y = lowering.reshape %there : (tensor<8x6xf32>) -> tensor<48xf32>
  return %y : tensor<48xf32>
}

// CHECK-LABEL: func @moving_a_unit_dimension_is_a_reshape
// CHECK-NOT: linalg.generic
// CHECK: lowering.reshape %arg0
func.func @moving_a_unit_dimension_is_a_reshape(%x: tensor<1x8xf32>) -> tensor<8x1xf32> {
  %there_init = tensor.empty() : tensor<8x1xf32>
  %there = linalg.generic #transpose ins(%x : tensor<1x8xf32>) outs(%there_init : tensor<8x1xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<8x1xf32>
  return %there : tensor<8x1xf32>
}

// CHECK-LABEL: func @weight_is_transposed_in_advance
// CHECK: %[[W:.*]] = linalg.generic {{.*}} ins(%arg0 :
// CHECK: linalg.generic {{.*}} ins(%[[W]], %arg1 : {{.*}} outs(%{{.*}} : tensor<8x4xf32>)
func.func @weight_is_transposed_in_advance(%w: tensor<4x8xf32> {lowering.constant}, %x: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %there_init = tensor.empty() : tensor<8x4xf32>
  %there = linalg.generic #transpose ins(%w : tensor<4x8xf32>) outs(%there_init : tensor<8x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<8x4xf32>
  %y_init = tensor.empty() : tensor<8x4xf32>
  %y = linalg.generic #zip ins(%there, %x : tensor<8x4xf32>, tensor<8x4xf32>) outs(%y_init : tensor<8x4xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.addf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// CHECK-LABEL: func @softmax_keeps_its_rows
// CHECK: lowering.softmax %{{.*}} : (tensor<8x4xf32>)
func.func @softmax_keeps_its_rows(%x: tensor<4x8xf32>) -> tensor<8x4xf32> {
  %there_init = tensor.empty() : tensor<8x4xf32>
  %there = linalg.generic #transpose ins(%x : tensor<4x8xf32>) outs(%there_init : tensor<8x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<8x4xf32>
  %y = lowering.softmax %there : (tensor<8x4xf32>) -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// A gather that takes whole channels keeps them last.
// CHECK-LABEL: func @gather
// CHECK: outs(%{{.*}} : tensor<5x16xf32>) {{.*}}"gather"
func.func @gather(%x: tensor<9x16xf32>, %picks: tensor<5xindex>) -> tensor<16x5xf32> {
  %planes = tensor.empty() : tensor<16x9xf32>
  %there = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<9x16xf32>) outs(%planes : tensor<16x9xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<16x9xf32>
  %empty = tensor.empty() : tensor<16x5xf32>
  %picked = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%picks : tensor<5xindex>) outs(%empty : tensor<16x5xf32>) attrs = {lowering.label = "gather"} {
  ^bb0(%pick: index, %out: f32):
    %channel = linalg.index 0 : index
    %element = tensor.extract %there[%channel, %pick] : tensor<16x9xf32>
    linalg.yield %element : f32
  } -> tensor<16x5xf32>
  return %picked : tensor<16x5xf32>
}

// CHECK-LABEL: func @both_sides_end_in_a_transpose
// CHECK: %[[Y:.*]] = scf.if %arg0 -> (tensor<4x8xf32>) {
// CHECK-NEXT: scf.yield %arg1
// CHECK: scf.yield %arg2
// CHECK: ins(%[[Y]] : tensor<4x8xf32>) outs(%{{.*}} : tensor<8x4xf32>)
func.func @both_sides_end_in_a_transpose(%is: i1, %x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<8x4xf32> {
  %empty = tensor.empty() : tensor<8x4xf32>
  %0 = scf.if %is -> tensor<8x4xf32> {
    %1 = linalg.generic #transpose ins(%x : tensor<4x8xf32>) outs(%empty : tensor<8x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<8x4xf32>
    scf.yield %1 : tensor<8x4xf32>
  } else {
    %1 = linalg.generic #transpose ins(%y : tensor<4x8xf32>) outs(%empty : tensor<8x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<8x4xf32>
    scf.yield %1 : tensor<8x4xf32>
  }
  return %0 : tensor<8x4xf32>
}

// CHECK-LABEL: func @one_side_ends_in_a_transpose
// CHECK: scf.if %arg0 -> (tensor<8x4xf32>)
func.func @one_side_ends_in_a_transpose(%is: i1, %x: tensor<4x8xf32>, %y: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %0 = scf.if %is -> tensor<8x4xf32> {
    %empty = tensor.empty() : tensor<8x4xf32>
    %1 = linalg.generic #transpose ins(%x : tensor<4x8xf32>) outs(%empty : tensor<8x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<8x4xf32>
    scf.yield %1 : tensor<8x4xf32>
  } else {
    scf.yield %y : tensor<8x4xf32>
  }
  return %0 : tensor<8x4xf32>
}
