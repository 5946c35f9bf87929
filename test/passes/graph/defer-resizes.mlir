// RUN: lowering-opt %s --lowering-defer-resizes | FileCheck %s

#order = array<i64: 0, 2, 1>
#filter = array<i64: 2, 1, 0>
#zero = array<i64: 0>
#one = array<i64: 1>

// EXAMPLE: --lowering-defer-resizes --cse
// CHECK-LABEL: func @enlarged
// CHECK: %[[SUMS:.*]] = lowering.convolution %arg0, {{.*}} -> tensor<1x16x10xf32>
// CHECK: %[[Y:.*]] = lowering.resize linear %[[SUMS]] {{.*}} -> tensor<1x16x40xf32>
// CHECK: return %[[Y]]
func.func @enlarged(%x: tensor<1x64x10xf32>, %w: tensor<16x64x1xf32>) -> tensor<1x16x40xf32> {
  %0 = lowering.resize linear %x {axes = array<i64: 2>, scales = array<f64: 0.0>} : (tensor<1x64x10xf32>) -> tensor<1x64x40xf32>
  %1 = lowering.convolution %0, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x64x40xf32>, tensor<16x64x1xf32>) -> tensor<1x16x40xf32>
  return %1 : tensor<1x16x40xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @concatenated
// CHECK: %[[SMALL:.*]] = lowering.convolution %arg0, {{.*}} (tensor<1x64x10xf32>, tensor<16x64x1xf32>)
// CHECK: %[[RESIZED:.*]] = lowering.resize linear %[[SMALL]]
// CHECK: %[[REST:.*]] = lowering.concat %arg1, %arg1 along 1
// CHECK: %[[START:.*]] = arith.constant 64 : index
// CHECK: %[[FILTER:.*]] = lowering.slice %arg2 from[%{{.*}}, %[[START]], %{{.*}}] {{.*}} -> tensor<16x8x1xf32>
// CHECK: %[[LARGE:.*]] = lowering.convolution %[[REST]], %[[FILTER]]
// CHECK: linalg.generic {{.*}} ins(%[[LARGE]], %[[RESIZED]] :
func.func @concatenated(%x: tensor<1x64x10xf32>, %y: tensor<1x4x40xf32>, %w: tensor<16x72x1xf32>) -> tensor<1x16x40xf32> {
  %0 = lowering.resize linear %x {axes = array<i64: 2>, scales = array<f64: 0.0>} : (tensor<1x64x10xf32>) -> tensor<1x64x40xf32>
  %1 = lowering.concat %0, %y, %y along 1 : (tensor<1x64x40xf32>, tensor<1x4x40xf32>, tensor<1x4x40xf32>) -> tensor<1x72x40xf32>
  %2 = lowering.convolution %1, %w {input_order = #order, filter_order = #filter, result_order = #order,
      strides = #one, low = #zero, high = #zero, input_dilations = #one, dilations = #one, groups = 1}
      : (tensor<1x72x40xf32>, tensor<16x72x1xf32>) -> tensor<1x16x40xf32>
  return %2 : tensor<1x16x40xf32>
}

// CHECK-LABEL: func @few_channels_become_many
// CHECK-NEXT: lowering.resize linear %arg0
func.func @few_channels_become_many(%x: tensor<1x3x10xf32>, %w: tensor<256x3x1xf32>) -> tensor<1x256x40xf32> {
  %0 = lowering.resize linear %x {axes = array<i64: 2>, scales = array<f64: 0.0>} : (tensor<1x3x10xf32>) -> tensor<1x3x40xf32>
  %1 = lowering.convolution %0, %w {input_order = #order, filter_order = #filter, result_order = #order,
      strides = #one, low = #zero, high = #zero, input_dilations = #one, dilations = #one, groups = 1}
      : (tensor<1x3x40xf32>, tensor<256x3x1xf32>) -> tensor<1x256x40xf32>
  return %1 : tensor<1x256x40xf32>
}

// CHECK-LABEL: func @shrunk
// CHECK-NEXT: lowering.resize linear %arg0
func.func @shrunk(%x: tensor<1x64x40xf32>, %w: tensor<16x64x1xf32>) -> tensor<1x16x10xf32> {
  %0 = lowering.resize linear %x {axes = array<i64: 2>, scales = array<f64: 0.0>} : (tensor<1x64x40xf32>) -> tensor<1x64x10xf32>
  %1 = lowering.convolution %0, %w {input_order = #order, filter_order = #filter, result_order = #order,
      strides = #one, low = #zero, high = #zero, input_dilations = #one, dilations = #one, groups = 1}
      : (tensor<1x64x10xf32>, tensor<16x64x1xf32>) -> tensor<1x16x10xf32>
  return %1 : tensor<1x16x10xf32>
}

// CHECK-LABEL: func @wider_window
// CHECK-NEXT: lowering.resize linear %arg0
func.func @wider_window(%x: tensor<1x64x10xf32>, %w: tensor<16x64x3xf32>) -> tensor<1x16x38xf32> {
  %0 = lowering.resize linear %x {axes = array<i64: 2>, scales = array<f64: 0.0>} : (tensor<1x64x10xf32>) -> tensor<1x64x40xf32>
  %1 = lowering.convolution %0, %w {input_order = #order, filter_order = #filter, result_order = #order,
      strides = #one, low = #zero, high = #zero, input_dilations = #one, dilations = #one, groups = 1}
      : (tensor<1x64x40xf32>, tensor<16x64x3xf32>) -> tensor<1x16x38xf32>
  return %1 : tensor<1x16x38xf32>
}
