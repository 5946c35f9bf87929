// RUN: lowering-opt %s --lowering-lower-pools --mlir-print-local-scope | FileCheck %s

// The initial value is also the padding. A window of 1 gets no loop.
// CHECK-LABEL: func @padded_max
// CHECK: %[[X:.*]] = lowering.pad %arg0 with %arg1 {{.*}} -> tensor<4x12xf32>
// CHECK: %[[INIT:.*]] = tensor.extract %arg1[]
// CHECK: linalg.fill ins(%[[INIT]] :
// CHECK: linalg.generic {{.*}} -> (d0, d1 * 2 + d2)>{{.*}} ["parallel", "parallel", "reduction"]} ins(%[[X]], %{{.*}} : tensor<4x12xf32>, tensor<3xi1>) outs(%{{.*}} : tensor<4x5xf32>)
// CHECK: arith.maximumf
func.func @padded_max(%x: tensor<4x10xf32>, %init: tensor<f32>) -> tensor<4x5xf32> {
  %0 = lowering.pool %x, %init {combiner = "arith.maximumf", window = array<i64: 1, 3>, strides = array<i64: 1, 2>,
      low = array<i64: 0, 1>, high = array<i64: 0, 1>, dilations = array<i64: 1, 1>} : (tensor<4x10xf32>, tensor<f32>) -> tensor<4x5xf32>
  return %0 : tensor<4x5xf32>
}

// EXAMPLE: --lowering-lower-pools
// CHECK-LABEL: func @dilated_sum
// CHECK-NOT: lowering.pad
// CHECK: linalg.generic {{.*}} -> (d0 + d1 * 3)>
// CHECK: arith.addi
func.func @dilated_sum(%x: tensor<10xi32>, %init: tensor<i32>) -> tensor<7xi32> {
  %0 = lowering.pool %x, %init {combiner = "arith.addi", window = array<i64: 2>, strides = array<i64: 1>,
      low = array<i64: 0>, high = array<i64: 0>, dilations = array<i64: 3>} : (tensor<10xi32>, tensor<i32>) -> tensor<7xi32>
  return %0 : tensor<7xi32>
}
// EXAMPLE-END

// An input that is shorter than the window has no windows, and not fewer than none.
// CHECK-LABEL: func @dynamic
// CHECK: %[[COUNT:.*]] = arith.maxsi %{{.*}}, %c0
// CHECK: tensor.empty(%[[COUNT]]) : tensor<?xf32>
func.func @dynamic(%x: tensor<?xf32>, %init: tensor<f32>) -> tensor<?xf32> {
  %0 = lowering.pool %x, %init {combiner = "arith.addf", window = array<i64: 3>, strides = array<i64: 1>,
      low = array<i64: 0>, high = array<i64: 0>, dilations = array<i64: 1>} : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// Windows that are prefixes take linear time. Floats add up in f64.
// CHECK-LABEL: func @prefixes
// CHECK: lowering.scan {{.*}} along 1 : (tensor<4x10xf64>, f64) -> tensor<4x10xf64>
// CHECK: arith.addf
// CHECK: arith.truncf
func.func @prefixes(%x: tensor<4x10xf32>, %init: tensor<f32>) -> tensor<4x10xf32> {
  %0 = lowering.pool %x, %init {combiner = "arith.addf", window = array<i64: 1, 10>, strides = array<i64: 1, 1>,
      low = array<i64: 0, 9>, high = array<i64: 0, 0>, dilations = array<i64: 1, 1>} : (tensor<4x10xf32>, tensor<f32>) -> tensor<4x10xf32>
  return %0 : tensor<4x10xf32>
}

// CHECK-LABEL: func @trailing_window
// CHECK-NOT: lowering.scan
func.func @trailing_window(%x: tensor<10xf32>, %init: tensor<f32>) -> tensor<10xf32> {
  %0 = lowering.pool %x, %init {combiner = "arith.addf", window = array<i64: 9>, strides = array<i64: 1>,
      low = array<i64: 8>, high = array<i64: 0>, dilations = array<i64: 1>} : (tensor<10xf32>, tensor<f32>) -> tensor<10xf32>
  return %0 : tensor<10xf32>
}
