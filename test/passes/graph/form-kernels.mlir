// RUN: lowering-opt %s --lowering-form-kernels | FileCheck %s --implicit-check-not=lowering.kernel

#id = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
#zip = {indexing_maps = [#id, #id, #id], iterator_types = ["parallel", "parallel"]}
#transpose = {indexing_maps = [affine_map<(i, j) -> (j, i)>, #id], iterator_types = ["parallel", "parallel"]}
#by_column = {indexing_maps = [#id, affine_map<(i, j) -> (j)>, #id], iterator_types = ["parallel", "parallel"]}
#vector = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

// EXAMPLE: --lowering-form-kernels
// The product is read twice, but both paths meet again.
// CHECK-LABEL: func @epilogue
// CHECK-NEXT: lowering.kernel "matmul_2x8"
// CHECK: lowering.matmul
// CHECK: math.tanh
// CHECK: arith.mulf
// CHECK: lowering.yield
func.func @epilogue(%x: tensor<2x4xf32>, %w: tensor<4x8xf32>) -> tensor<2x8xf32> {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %gate_init = tensor.empty() : tensor<2x8xf32>
  %gate = linalg.generic #map ins(%y : tensor<2x8xf32>) outs(%gate_init : tensor<2x8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %r = math.tanh %in : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #zip ins(%y, %gate : tensor<2x8xf32>, tensor<2x8xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.mulf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @returned_product_has_no_epilogue
// CHECK: lowering.kernel "matmul_2x8"
// CHECK: lowering.kernel "map_2x8"
func.func @returned_product_has_no_epilogue(%x: tensor<2x4xf32>, %w: tensor<4x8xf32>) -> (tensor<2x8xf32>, tensor<2x8xf32>) {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #map ins(%y : tensor<2x8xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %r = math.tanh %in : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %y, %z : tensor<2x8xf32>, tensor<2x8xf32>
}

// CHECK-LABEL: func @scattering_is_no_epilogue
// CHECK: lowering.kernel "matmul_2x8"
// CHECK: lowering.kernel "map_8x2"
func.func @scattering_is_no_epilogue(%x: tensor<2x4xf32>, %w: tensor<4x8xf32>) -> tensor<8x2xf32> {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<8x2xf32>
  %z = linalg.generic #transpose ins(%y : tensor<2x8xf32>) outs(%z_init : tensor<8x2xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<8x2xf32>
  return %z : tensor<8x2xf32>
}

// CHECK-LABEL: func @computed_where_it_is_read
// CHECK-NEXT: lowering.kernel "softmax_2x8"
// CHECK: math.tanh
// CHECK: lowering.softmax
func.func @computed_where_it_is_read(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %y_init = tensor.empty() : tensor<2x8xf32>
  %y = linalg.generic #map ins(%x : tensor<2x8xf32>) outs(%y_init : tensor<2x8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %r = math.tanh %in : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  %z = lowering.softmax %y : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

// A matmul reads its left side from memory, and a kernel has one root.
// CHECK-LABEL: func @roots
// CHECK: %[[X:.*]] = lowering.kernel "map_2x4"
// CHECK: %[[Y:.*]] = lowering.kernel "matmul_2x8"
// CHECK-NEXT: lowering.matmul %[[X]],
// CHECK: lowering.kernel "softmax_2x8"
// CHECK-NEXT: lowering.softmax %[[Y]]
func.func @roots(%input: tensor<2x4xf32>, %w: tensor<4x8xf32>) -> tensor<2x8xf32> {
  %x_init = tensor.empty() : tensor<2x4xf32>
  %x = linalg.generic #map ins(%input : tensor<2x4xf32>) outs(%x_init : tensor<2x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %r = math.tanh %in : f32
    linalg.yield %r : f32
  } -> tensor<2x4xf32>
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %z = lowering.softmax %y : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

// CHECK-LABEL: func @work_is_not_repeated_for_each_row
// CHECK: lowering.kernel "map_8"
// CHECK: lowering.kernel "map_2x8"
// CHECK-NOT: math.tanh
func.func @work_is_not_repeated_for_each_row(%x: tensor<2x8xf32>, %b: tensor<8xf32>) -> tensor<2x8xf32> {
  %y_init = tensor.empty() : tensor<8xf32>
  %y = linalg.generic #vector ins(%b : tensor<8xf32>) outs(%y_init : tensor<8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %r = math.tanh %in : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #by_column ins(%x, %y : tensor<2x8xf32>, tensor<8xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.addf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

// CHECK-LABEL: func @work_on_weights_stays_apart
// CHECK: lowering.kernel "map_2x8"
// CHECK: math.tanh
// CHECK: lowering.kernel "map_2x8"
// CHECK-NOT: math.tanh
func.func @work_on_weights_stays_apart(%x: tensor<2x8xf32>, %w: tensor<2x8xf32> {lowering.constant}) -> tensor<2x8xf32> {
  %y_init = tensor.empty() : tensor<2x8xf32>
  %y = linalg.generic #map ins(%w : tensor<2x8xf32>) outs(%y_init : tensor<2x8xf32>) {
  ^bb0(%in: f32, %out: f32):
    %r = math.tanh %in : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  %z_init = tensor.empty() : tensor<2x8xf32>
  %z = linalg.generic #zip ins(%x, %y : tensor<2x8xf32>, tensor<2x8xf32>) outs(%z_init : tensor<2x8xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %r = arith.addf %lhs, %rhs : f32
    linalg.yield %r : f32
  } -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

// CHECK-LABEL: func @structure_ignores_which_values_are_read
// CHECK: lowering.kernel "softmax_2x8" attributes {structure = "[[HASH:[0-9a-f]+]]"}
// CHECK: lowering.kernel "softmax_2x8" attributes {structure = "[[HASH]]"}
// CHECK-NOT: [[HASH]]
// CHECK: lowering.kernel "softmax_2x8"
// CHECK-NOT: [[HASH]]
func.func @structure_ignores_which_values_are_read(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = lowering.softmax %x : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %1 = lowering.softmax %0 : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = lowering.softmax %1 {log} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %2 : tensor<2x8xf32>
}

// Nothing fuses across a barrier, which itself costs nothing.
// CHECK-LABEL: func @barrier
// CHECK: %[[STORED:.*]] = lowering.kernel "slice_4"
// CHECK-NOT: lowering.barrier
// CHECK: lowering.kernel "softmax_4"
// CHECK-NEXT: lowering.softmax %[[STORED]]
func.func @barrier(%x: tensor<8xf32>, %n: index) -> tensor<4xf32> {
  %0 = lowering.slice %x from [%n] by [%n] : tensor<8xf32> -> tensor<4xf32>
  %1 = lowering.barrier %0 : (tensor<4xf32>) -> tensor<4xf32>
  %2 = lowering.softmax %1 : (tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}
