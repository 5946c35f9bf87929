// RUN: lowering-opt %s --lowering-predict-capacities | FileCheck %s

func.func private @count() -> tensor<index>

// EXAMPLE: --lowering-predict-capacities
func.func private @append() -> tensor<?xf32>

// CHECK-LABEL: func @foreseen
// CHECK: %[[LAST:.*]] = lowering.loop %arg0(%c0) : (index) -> index
// CHECK-NOT: lowering.call
// CHECK: lowering.loop {{.*}} capacities[%[[LAST]]]
// CHECK: lowering.call @append
func.func @foreseen(%go: i1, %x: tensor<0xf32>, %end: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %empty = lowering.reshape %x sizes[%c0] : (tensor<0xf32>, index) -> tensor<?xf32>
  %0:2 = lowering.loop %go(%empty, %c0) : (tensor<?xf32>, index) -> (tensor<?xf32>, index) {
  ^bb0(%carry: tensor<?xf32>, %size: index):
    %rows = lowering.bind_sizes %carry sizes[%size] : tensor<?xf32>
    %next = arith.addi %size, %c3 : index
    %longer = lowering.call @append() into(%rows : tensor<?xf32>) sizes[%next] {grows} : () -> tensor<?xf32>
    %repeats = arith.cmpi slt, %next, %end : index
    lowering.yield %longer, %next, %repeats : tensor<?xf32>, index, i1
  }
  return %0#0 : tensor<?xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @from_a_kernel
// CHECK-NOT: capacities
func.func @from_a_kernel(%go: i1, %x: tensor<0xf32>, %end: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %empty = lowering.reshape %x sizes[%c0] : (tensor<0xf32>, index) -> tensor<?xf32>
  %0:2 = lowering.loop %go(%empty, %c0) : (tensor<?xf32>, index) -> (tensor<?xf32>, index) {
  ^bb0(%carry: tensor<?xf32>, %size: index):
    %rows = lowering.bind_sizes %carry sizes[%size] : tensor<?xf32>
    %counted = lowering.call @count() : () -> tensor<index>
    %next = tensor.extract %counted[] : tensor<index>
    %longer = lowering.call @append() into(%rows : tensor<?xf32>) sizes[%next] {grows} : () -> tensor<?xf32>
    %repeats = arith.cmpi slt, %next, %end : index
    lowering.yield %longer, %next, %repeats : tensor<?xf32>, index, i1
  }
  return %0#0 : tensor<?xf32>
}
