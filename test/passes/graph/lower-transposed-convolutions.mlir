// RUN: lowering-opt %s --lowering-lower-transposed-convolutions | FileCheck %s

// EXAMPLE: --lowering-lower-transposed-convolutions --cse
// Both phases have two taps, so one convolution has twice the channels.
// CHECK-LABEL: func @equal_phases
// CHECK: lowering.convolution {{.*}}input_dilations = array<i64: 1>{{.*}} tensor<2x4x12xf32>) -> tensor<1x6x12xf32>
// CHECK-NOT: lowering.convolution
// CHECK: lowering.slice {{.*}} : tensor<1x12x6xf32> -> tensor<1x10x6xf32>
func.func @equal_phases(%x: tensor<1x5x4xf32>, %w: tensor<4x4x6xf32>) -> tensor<1x10x6xf32> {
  %0 = "lowering.convolution"(%x, %w) {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>,
      result_order = array<i64: 0, 1, 2>, strides = array<i64: 1>, low = array<i64: 2>, high = array<i64: 2>,
      input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<4x4x6xf32>) -> tensor<1x10x6xf32>
  return %0 : tensor<1x10x6xf32>
}
// EXAMPLE-END

// A tap of zero would turn an infinite input into NaN.
// CHECK-LABEL: func @unequal_phases
// CHECK: lowering.convolution {{.*}} tensor<2x4x6xf32>) -> tensor<1x5x6xf32>
// CHECK: lowering.convolution {{.*}} tensor<1x4x6xf32>) -> tensor<1x5x6xf32>
// CHECK: lowering.concat {{.*}} along 3
func.func @unequal_phases(%x: tensor<1x5x4xf32>, %w: tensor<3x4x6xf32>) -> tensor<1x9x6xf32> {
  %0 = "lowering.convolution"(%x, %w) {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>,
      result_order = array<i64: 0, 1, 2>, strides = array<i64: 1>, low = array<i64: 1>, high = array<i64: 1>,
      input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<3x4x6xf32>) -> tensor<1x9x6xf32>
  return %0 : tensor<1x9x6xf32>
}

// CHECK-LABEL: func @a_phase_has_no_tap
// CHECK: lowering.convolution {{.*}}input_dilations = array<i64: 1>{{.*}} tensor<1x4x12xf32>) -> tensor<1x5x12xf32>
// CHECK-NOT: lowering.convolution
// CHECK: lowering.concat
func.func @a_phase_has_no_tap(%x: tensor<1x5x4xf32>, %w: tensor<2x4x6xf32>) -> tensor<1x14x6xf32> {
  %0 = "lowering.convolution"(%x, %w) {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>,
      result_order = array<i64: 0, 1, 2>, strides = array<i64: 1>, low = array<i64: 1>, high = array<i64: 1>,
      input_dilations = array<i64: 3>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<2x4x6xf32>) -> tensor<1x14x6xf32>
  return %0 : tensor<1x14x6xf32>
}

// CHECK-LABEL: func @groups
// CHECK: lowering.convolution {{.*}}groups = 2{{.*}}input_dilations = array<i64: 1>{{.*}} tensor<2x2x12xf32>) -> tensor<1x6x12xf32>
func.func @groups(%x: tensor<1x5x4xf32>, %w: tensor<4x2x6xf32>) -> tensor<1x10x6xf32> {
  %0 = "lowering.convolution"(%x, %w) {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>,
      result_order = array<i64: 0, 1, 2>, strides = array<i64: 1>, low = array<i64: 2>, high = array<i64: 2>,
      input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 2}
      : (tensor<1x5x4xf32>, tensor<4x2x6xf32>) -> tensor<1x10x6xf32>
  return %0 : tensor<1x10x6xf32>
}

// CHECK-LABEL: func @dilated
// CHECK: lowering.convolution {{.*}}{dilations = array<i64: 3>{{.*}}input_dilations = array<i64: 1>{{.*}} tensor<2x4x6xf32>)
// CHECK: lowering.convolution {{.*}}input_dilations = array<i64: 1>{{.*}} tensor<1x4x6xf32>)
func.func @dilated(%x: tensor<1x5x4xf32>, %w: tensor<3x4x6xf32>) -> tensor<1x15x6xf32> {
  %0 = "lowering.convolution"(%x, %w) {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>,
      result_order = array<i64: 0, 1, 2>, strides = array<i64: 1>, low = array<i64: 6>, high = array<i64: 6>,
      input_dilations = array<i64: 2>, dilations = array<i64: 3>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<3x4x6xf32>) -> tensor<1x15x6xf32>
  return %0 : tensor<1x15x6xf32>
}

// CHECK-LABEL: func @depthwise
// CHECK-NOT: lowering.convolution
// CHECK: lowering.label = "window_phases"
func.func @depthwise(%x: tensor<1x5x4xf32>, %w: tensor<4x1x4xf32>) -> tensor<1x10x4xf32> {
  %0 = "lowering.convolution"(%x, %w) {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>,
      result_order = array<i64: 0, 1, 2>, strides = array<i64: 1>, low = array<i64: 2>, high = array<i64: 2>,
      input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 4}
      : (tensor<1x5x4xf32>, tensor<4x1x4xf32>) -> tensor<1x10x4xf32>
  return %0 : tensor<1x10x4xf32>
}

// CHECK-LABEL: func @window_strides_stay
// CHECK-NEXT: lowering.convolution {{.*}}input_dilations = array<i64: 2>
func.func @window_strides_stay(%x: tensor<1x5x4xf32>, %w: tensor<3x4x6xf32>) -> tensor<1x6x6xf32> {
  %0 = "lowering.convolution"(%x, %w) {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>,
      result_order = array<i64: 0, 1, 2>, strides = array<i64: 2>, low = array<i64: 2>, high = array<i64: 2>,
      input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<3x4x6xf32>) -> tensor<1x6x6xf32>
  return %0 : tensor<1x6x6xf32>
}
