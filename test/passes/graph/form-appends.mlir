// RUN: lowering-opt %s --lowering-form-appends | FileCheck %s

// EXAMPLE: --lowering-form-appends
// CHECK-LABEL: func @appends
// CHECK: %[[ROWS:.*]] = lowering.bind_sizes
// CHECK: %[[END:.*]] = arith.index_cast %arg3
// CHECK: %[[START:.*]] = tensor.from_elements %[[END]]
// CHECK: lowering.scatter %arg2 into %[[ROWS]] at %[[START]] {{.*}}grows
// CHECK-NOT: lowering.concat
func.func @appends(%go: i1, %x: tensor<?x4xf32>, %added: tensor<4x4xf32>, %n: index) -> tensor<?x4xf32> {
  %0 = lowering.loop %go(%x) : (tensor<?x4xf32>) -> tensor<?x4xf32> {
  ^bb0(%carry: tensor<?x4xf32>):
    %rows = lowering.bind_sizes %carry sizes[%n] : tensor<?x4xf32>
    %longer = lowering.concat %rows, %added along 0 sizes[%n] : (tensor<?x4xf32>, tensor<4x4xf32>, index) -> tensor<?x4xf32>
    lowering.yield %longer, %go : tensor<?x4xf32>, i1
  }
  return %0 : tensor<?x4xf32>
}
// EXAMPLE-END

// In both of these, the earlier elements move.
// CHECK-LABEL: func @prepends
// CHECK: lowering.concat
func.func @prepends(%go: i1, %x: tensor<?x4xf32>, %added: tensor<4x4xf32>, %n: index) -> tensor<?x4xf32> {
  %0 = lowering.loop %go(%x) : (tensor<?x4xf32>) -> tensor<?x4xf32> {
  ^bb0(%carry: tensor<?x4xf32>):
    %rows = lowering.bind_sizes %carry sizes[%n] : tensor<?x4xf32>
    %longer = lowering.concat %added, %rows along 0 sizes[%n] : (tensor<4x4xf32>, tensor<?x4xf32>, index) -> tensor<?x4xf32>
    lowering.yield %longer, %go : tensor<?x4xf32>, i1
  }
  return %0 : tensor<?x4xf32>
}

// CHECK-LABEL: func @widens
// CHECK: lowering.concat
func.func @widens(%go: i1, %x: tensor<4x?xf32>, %added: tensor<4x4xf32>, %n: index) -> tensor<4x?xf32> {
  %0 = lowering.loop %go(%x) : (tensor<4x?xf32>) -> tensor<4x?xf32> {
  ^bb0(%carry: tensor<4x?xf32>):
    %rows = lowering.bind_sizes %carry sizes[%n] : tensor<4x?xf32>
    %longer = lowering.concat %rows, %added along 1 sizes[%n] : (tensor<4x?xf32>, tensor<4x4xf32>, index) -> tensor<4x?xf32>
    lowering.yield %longer, %go : tensor<4x?xf32>, i1
  }
  return %0 : tensor<4x?xf32>
}
