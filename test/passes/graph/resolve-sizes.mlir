// RUN: lowering-opt %s --lowering-resolve-sizes | FileCheck %s

// CHECK-LABEL: func @shared_symbol
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK-NOT: tensor.dim
// CHECK: lowering.bind_sizes %arg1 sizes[%[[N]]]
// CHECK: %[[TWICE:.*]] = arith.muli %[[N]], %c2
// CHECK: lowering.bind_sizes %arg2 sizes[%[[TWICE]]]
func.func @shared_symbol(%a: tensor<?xf32> {lowering.shape = affine_map<()[n] -> (n)>},
                         %b: tensor<?xf32> {lowering.shape = affine_map<()[n] -> (n)>},
                         %c: tensor<?xf32> {lowering.shape = affine_map<()[n] -> (2 * n)>}) -> (tensor<?xf32>, tensor<?xf32>) {
  return %b, %c : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: func @separate_symbols
// CHECK: %[[M:.*]] = tensor.dim %arg1
// CHECK: lowering.bind_sizes %arg1 sizes[%[[M]]]
func.func @separate_symbols(%a: tensor<?xf32> {lowering.shape = affine_map<()[n, m] -> (n)>},
                            %b: tensor<?xf32> {lowering.shape = affine_map<()[n, m] -> (m)>}) -> tensor<?xf32> {
  return %b : tensor<?xf32>
}

// EXAMPLE: --lowering-resolve-sizes
// CHECK-LABEL: func @size_leaves_its_tensor
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK-NOT: tensor.
// CHECK: %[[SIZE:.*]] = arith.muli %[[N]], %c4 : index
// CHECK-NEXT: lowering.reshape %{{.*}} sizes[%[[SIZE]]]
func.func @size_leaves_its_tensor(%x: tensor<?x4xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %narrow = arith.index_cast %rows : index to i32
  %first = tensor.from_elements %narrow : tensor<1xi32>
  %second = arith.constant dense<4> : tensor<1xi32>
  %shape = lowering.concat %first, %second along 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %height = tensor.extract %shape[%c0] : tensor<2xi32>
  %width = tensor.extract %shape[%c1] : tensor<2xi32>
  %wide_height = arith.extsi %height : i32 to i64
  %wide_width = arith.extsi %width : i32 to i64
  %count = arith.muli %wide_height, %wide_width : i64
  %size = arith.index_cast %count : i64 to index
  %0 = lowering.reshape %x sizes[%size] : (tensor<?x4xf32>, index) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @size_of_a_result
// CHECK-NEXT: return %arg1
func.func @size_of_a_result(%x: tensor<2x4xf32>, %n: index) -> index {
  %c0 = arith.constant 0 : index
  %0 = lowering.reshape %x sizes[%n] : (tensor<2x4xf32>, index) -> tensor<?xf32>
  %size = tensor.dim %0, %c0 : tensor<?xf32>
  return %size : index
}

// CHECK-LABEL: func @cast_states_its_size
// CHECK: lowering.reshape %arg0 sizes[%c8]
func.func @cast_states_its_size(%x: tensor<8xf32>) -> tensor<?xf32> {
  %0 = tensor.cast %x : tensor<8xf32> to tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: func @data_is_still_read
// CHECK-NEXT: tensor.extract %arg0[]
func.func @data_is_still_read(%x: tensor<i64>) -> i64 {
  %0 = tensor.extract %x[] : tensor<i64>
  return %0 : i64
}

// 32 bits may wrap where an index would not.
// CHECK-LABEL: func @narrow_arithmetic
// CHECK: arith.muli %arg0, %arg0 : i32
func.func @narrow_arithmetic(%n: i32) -> index {
  %square = arith.muli %n, %n : i32
  %size = arith.index_cast %square : i32 to index
  return %size : index
}

// A size that no iteration changes is not carried, so it stays equal to others.
// CHECK-LABEL: func @same_size_each_iteration
// CHECK: lowering.loop %arg0(%{{[a-z0-9]*}}) : (tensor<?xf32>) -> tensor<?xf32>
// CHECK: return %{{.*}}, %arg2
func.func @same_size_each_iteration(%go: i1, %x: tensor<?xf32>, %n: index) -> (tensor<?xf32>, index) {
  %0:2 = lowering.loop %go(%x, %n) : (tensor<?xf32>, index) -> (tensor<?xf32>, index) {
  ^bb0(%carry: tensor<?xf32>, %size: index):
    %y = lowering.bind_sizes %carry sizes[%size] : tensor<?xf32>
    %next = lowering.softmax %y sizes[%size] : (tensor<?xf32>, index) -> tensor<?xf32>
    lowering.yield %next, %size, %go : tensor<?xf32>, index, i1
  }
  return %0#0, %0#1 : tensor<?xf32>, index
}
