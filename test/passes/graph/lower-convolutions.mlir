// RUN: lowering-opt %s --lowering-lower-convolutions --split-input-file --verify-diagnostics --mlir-print-local-scope | FileCheck %s

// EXAMPLE: --lowering-lower-convolutions
// CHECK-LABEL: func @channels_last_between_transposes
// CHECK: %[[X:.*]] = linalg.generic {{.*}} ins(%arg0 : tensor<1x4x10xf32>) outs(%{{.*}} : tensor<1x10x4xf32>)
// CHECK-NOT: lowering.pad
// CHECK: %[[Y:.*]] = lowering.conv %[[X]], {{.*}} low = array<i64: 1>, strides = array<i64: 2>} : (tensor<1x10x4xf32>, tensor<1x3x4x6xf32>) -> tensor<1x5x6xf32>
// CHECK: linalg.generic {{.*}} ins(%[[Y]] : {{.*}} outs(%{{.*}} : tensor<1x6x5xf32>)
func.func @channels_last_between_transposes(%x: tensor<1x4x10xf32>, %w: tensor<6x4x3xf32>) -> tensor<1x6x5xf32> {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 2>, low = array<i64: 1>, high = array<i64: 1>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x4x10xf32>, tensor<6x4x3xf32>) -> tensor<1x6x5xf32>
  return %0 : tensor<1x6x5xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @groups_lead_the_filter
// CHECK: lowering.conv {{.*}} (tensor<1x10x8xf32>, tensor<2x3x4x5xf32>) -> tensor<1x8x10xf32>
func.func @groups_lead_the_filter(%x: tensor<1x8x10xf32>, %w: tensor<10x4x3xf32>) -> tensor<1x10x8xf32> {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 2}
      : (tensor<1x8x10xf32>, tensor<10x4x3xf32>) -> tensor<1x10x8xf32>
  return %0 : tensor<1x10x8xf32>
}

// CHECK-LABEL: func @zero_pad_is_absorbed
// CHECK: linalg.generic {{.*}} ins(%arg0 :
// CHECK: lowering.conv {{.*}} low = array<i64: 3>{{.*}} (tensor<1x8x4xf32>, {{.*}} -> tensor<1x11x6xf32>
func.func @zero_pad_is_absorbed(%x: tensor<1x4x8xf32>, %w: tensor<6x4x3xf32>) -> tensor<1x6x11xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %value = arith.constant dense<0.0> : tensor<f32>
  %padded = lowering.pad %x with %value from [%c0, %c0, %c2] by [%c1, %c1, %c1] : tensor<1x4x8xf32>, tensor<f32> -> tensor<1x4x11xf32>
  %0 = lowering.convolution %padded, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 1>, low = array<i64: 1>, high = array<i64: 1>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x4x11xf32>, tensor<6x4x3xf32>) -> tensor<1x6x11xf32>
  return %0 : tensor<1x6x11xf32>
}

// CHECK-LABEL: func @other_pad_stays
// CHECK: lowering.pad %arg0
// CHECK: lowering.conv {{.*}} low = array<i64: 1>{{.*}} (tensor<1x11x4xf32>,
func.func @other_pad_stays(%x: tensor<1x4x8xf32>, %w: tensor<6x4x3xf32>) -> tensor<1x6x11xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %value = arith.constant dense<1.0> : tensor<f32>
  %padded = lowering.pad %x with %value from [%c0, %c0, %c2] by [%c1, %c1, %c1] : tensor<1x4x8xf32>, tensor<f32> -> tensor<1x4x11xf32>
  %0 = lowering.convolution %padded, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 1>, low = array<i64: 1>, high = array<i64: 1>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x4x11xf32>, tensor<6x4x3xf32>) -> tensor<1x6x11xf32>
  return %0 : tensor<1x6x11xf32>
}

// CHECK-LABEL: func @dilated_input_is_padded
// CHECK: %[[X:.*]] = lowering.pad {{.*}} -> tensor<1x11x4xf32>
// CHECK: lowering.conv %[[X]], {{.*}} low = array<i64: 0>
func.func @dilated_input_is_padded(%x: tensor<1x4x5xf32>, %w: tensor<6x4x3xf32>) -> tensor<1x6x9xf32> {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 1>, low = array<i64: 1>, high = array<i64: 1>, input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x4x5xf32>, tensor<6x4x3xf32>) -> tensor<1x6x9xf32>
  return %0 : tensor<1x6x9xf32>
}

// CHECK-LABEL: func @depthwise_is_a_reduction
// CHECK-NOT: lowering.conv
// CHECK: %[[X:.*]] = lowering.pad {{.*}} -> tensor<1x12x4xf32>
// CHECK: linalg.generic {{.*}} -> (d0, d1 * 2 + d3, d2)>{{.*}} ins(%[[X]], {{.*}}lowering.label = "window_conv"
func.func @depthwise_is_a_reduction(%x: tensor<1x4x10xf32>, %w: tensor<4x1x3xf32>) -> tensor<1x4x5xf32> {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 2>, low = array<i64: 1>, high = array<i64: 1>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 4}
      : (tensor<1x4x10xf32>, tensor<4x1x3xf32>) -> tensor<1x4x5xf32>
  return %0 : tensor<1x4x5xf32>
}

// CHECK-LABEL: func @i32_is_a_reduction
// CHECK-NOT: lowering.conv
// CHECK: lowering.label = "window_conv"
func.func @i32_is_a_reduction(%x: tensor<1x4x10xi32>, %w: tensor<6x4x3xi32>) -> tensor<1x6x8xi32> {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x4x10xi32>, tensor<6x4x3xi32>) -> tensor<1x6x8xi32>
  return %0 : tensor<1x6x8xi32>
}

// -----

func.func @dynamic_weight(%x: tensor<1x4x10xf32>, %w: tensor<?x4x3xf32>) -> tensor<1x?x8xf32> {
  // expected-error @+1 {{a convolution's weight must have a static shape}}
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x4x10xf32>, tensor<?x4x3xf32>) -> tensor<1x?x8xf32>
  return %0 : tensor<1x?x8xf32>
}
