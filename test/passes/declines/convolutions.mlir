// RUN: lowering-opt %s --lowering-lower-convolutions --lowering-report-declines --verify-diagnostics -o /dev/null

func.func @tiled(%x: tensor<1x5x4xf32>, %w: tensor<3x2x6xf32>) {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 2}
      : (tensor<1x5x4xf32>, tensor<3x2x6xf32>) -> tensor<1x3x6xf32>
  return
}

func.func @depthwise(%x: tensor<1x5x4xf32>, %w: tensor<3x1x4xf32>) {
  // expected-remark @+1 {{convolution: the tiled kernel needs several output channels in each group, and this has 4 in 4 groups}}
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 4}
      : (tensor<1x5x4xf32>, tensor<3x1x4xf32>) -> tensor<1x3x4xf32>
  return
}

func.func @type(%x: tensor<1x5x4xi32>, %w: tensor<3x4x6xi32>) {
  // expected-remark @+1 {{convolution: the tiled kernel computes in float32, and this is int32}}
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xi32>, tensor<3x4x6xi32>) -> tensor<1x3x6xi32>
  return
}
