// RUN: lowering-opt %s --lowering-lower-filter-gradients --canonicalize | FileCheck %s
// RUN: lowering-opt %s --lowering-lower-filter-gradients=gpu | FileCheck %s --check-prefix=GPU

// GPU-NOT: lowering.correlate

// CHECK-LABEL: func @parts_of_the_images
// CHECK: %[[PADDED:.*]] = lowering.pad {{.*}} -> tensor<4x514x3xf32>
// CHECK: %[[PARTS:.*]] = lowering.correlate %[[PADDED]], {{.*}} lines = 2 {{.*}} -> tensor<2x1x3x3x6xf32>
// CHECK: "reduction"]} ins(%[[PARTS]]
// GPU-LABEL: func @parts_of_the_images
// GPU: lowering.dot {{.*}} (tensor<1x3x3x4x512xf32>, tensor<1x4x512x6xf32>)
func.func @parts_of_the_images(%x: tensor<4x3x512xf32>, %g: tensor<4x6x512xf32>) -> tensor<6x3x3xf32> {
  %0 = lowering.convolution %x, %g {input_order = array<i64: 1, 2, 0>, filter_order = array<i64: 2, 0, 1>, result_order = array<i64: 1, 2, 0>,
      strides = array<i64: 1>, low = array<i64: 1>, high = array<i64: 1>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<4x3x512xf32>, tensor<4x6x512xf32>) -> tensor<6x3x3xf32>
  return %0 : tensor<6x3x3xf32>
}

// CHECK-LABEL: func @few_pixels_give_the_filters_own_order
// CHECK: lowering.correlate {{.*}} (tensor<1x4x272xf32>, tensor<1x1x4x24xf32>) -> tensor<1x1x1x256x24xf32>
func.func @few_pixels_give_the_filters_own_order(%x: tensor<1x8x9xf32>, %g: tensor<1x256x4xf32>) -> tensor<256x8x3xf32> {
  %0 = lowering.convolution %x, %g {input_order = array<i64: 1, 2, 0>, filter_order = array<i64: 2, 0, 1>, result_order = array<i64: 1, 2, 0>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 2>, groups = 1}
      : (tensor<1x8x9xf32>, tensor<1x256x4xf32>) -> tensor<256x8x3xf32>
  return %0 : tensor<256x8x3xf32>
}

// EXAMPLE: --lowering-lower-filter-gradients --canonicalize --cse
// CHECK-LABEL: func @channels_last
// CHECK: lowering.correlate %arg0
func.func @channels_last(%x: tensor<1x514x3xf32>, %g: tensor<1x512x6xf32>) -> tensor<3x3x6xf32> {
  %0 = lowering.convolution %x, %g {input_order = array<i64: 2, 1, 0>, filter_order = array<i64: 1, 0, 2>, result_order = array<i64: 1, 0, 2>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x514x3xf32>, tensor<1x512x6xf32>) -> tensor<3x3x6xf32>
  return %0 : tensor<3x3x6xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @depthwise
// CHECK-NOT: lowering.correlate
// CHECK: lowering.label = "window_gradient"
func.func @depthwise(%x: tensor<2x8x10xf32>, %g: tensor<2x8x8xf32>) -> tensor<8x1x3xf32> {
  %0 = lowering.convolution %x, %g {input_order = array<i64: 1, 2, 0>, filter_order = array<i64: 2, 0, 1>, result_order = array<i64: 1, 2, 0>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1, batch_groups = 8}
      : (tensor<2x8x10xf32>, tensor<2x8x8xf32>) -> tensor<8x1x3xf32>
  return %0 : tensor<8x1x3xf32>
}

// CHECK-LABEL: func @a_plain_convolution_stays
// CHECK-NEXT: lowering.convolution
func.func @a_plain_convolution_stays(%x: tensor<1x4x10xf32>, %w: tensor<6x4x10xf32>) -> tensor<1x6x1xf32> {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 2, 1>, filter_order = array<i64: 2, 1, 0>, result_order = array<i64: 0, 2, 1>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x4x10xf32>, tensor<6x4x10xf32>) -> tensor<1x6x1xf32>
  return %0 : tensor<1x6x1xf32>
}
