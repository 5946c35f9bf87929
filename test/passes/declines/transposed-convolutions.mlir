// RUN: lowering-opt %s --lowering-lower-transposed-convolutions --lowering-report-declines --verify-diagnostics -o /dev/null

func.func @split(%x: tensor<1x5x4xf32>, %w: tensor<3x4x6xf32>) {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 2>, high = array<i64: 2>, input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<3x4x6xf32>) -> tensor<1x11x6xf32>
  return
}

// Without a stride there are no zeros to skip.
func.func @plain(%x: tensor<1x5x4xf32>, %w: tensor<3x2x6xf32>) {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>, input_dilations = array<i64: 1>, dilations = array<i64: 1>, groups = 2}
      : (tensor<1x5x4xf32>, tensor<3x2x6xf32>) -> tensor<1x3x6xf32>
  return
}

func.func @groups(%x: tensor<1x5x4xf32>, %w: tensor<3x2x6xf32>) {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 2>, high = array<i64: 2>, input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 2}
      : (tensor<1x5x4xf32>, tensor<3x2x6xf32>) -> tensor<1x11x6xf32>
  return
}

func.func @dynamic_weight(%x: tensor<1x5x4xf32>, %w: tensor<3x4x?xf32>) {
  // expected-remark @+1 {{transposed convolution: the kernel that skips the stride's zeros needs a static, nonempty weight, and this has the shape (3, 4, ?)}}
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 2>, high = array<i64: 2>, input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<3x4x?xf32>) -> tensor<1x11x?xf32>
  return
}

func.func @window_strides(%x: tensor<1x5x4xf32>, %w: tensor<3x4x6xf32>) {
  // expected-remark @+1 {{transposed convolution: the kernel that skips the stride's zeros computes every window, and this has the window strides (2,)}}
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 2>, low = array<i64: 2>, high = array<i64: 2>, input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<3x4x6xf32>) -> tensor<1x6x6xf32>
  return
}

func.func @dilation(%x: tensor<1x5x4xf32>, %w: tensor<3x4x6xf32>) {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 2>, high = array<i64: 2>, input_dilations = array<i64: 2>, dilations = array<i64: 2>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<3x4x6xf32>) -> tensor<1x9x6xf32>
  return
}

func.func @small_kernel(%x: tensor<1x5x4xf32>, %w: tensor<2x4x6xf32>) {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 1>, high = array<i64: 1>, input_dilations = array<i64: 3>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<2x4x6xf32>) -> tensor<1x14x6xf32>
  return
}

func.func @large_padding(%x: tensor<1x5x4xf32>, %w: tensor<3x4x6xf32>) {
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: -1>, high = array<i64: -1>, input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<3x4x6xf32>) -> tensor<1x5x6xf32>
  return
}

func.func @type(%x: tensor<1x5x4xi32>, %w: tensor<3x4x6xi32>) {
  // expected-remark @+1 {{transposed convolution: the kernel that skips the stride's zeros computes in float32, and this is int32}}
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 2>, high = array<i64: 2>, input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xi32>, tensor<3x4x6xi32>) -> tensor<1x11x6xi32>
  return
}

func.func @wide_border(%x: tensor<1x5x4xf32>, %w: tensor<3x4x6xf32>) {
  // expected-remark @+1 {{transposed convolution: the kernel that skips the stride's zeros needs a low padding of at most the window's reach, 2, and this has 3}}
  %0 = lowering.convolution %x, %w {input_order = array<i64: 0, 1, 2>, filter_order = array<i64: 0, 1, 2>, result_order = array<i64: 0, 1, 2>,
      strides = array<i64: 1>, low = array<i64: 3>, high = array<i64: 3>, input_dilations = array<i64: 2>, dilations = array<i64: 1>, groups = 1}
      : (tensor<1x5x4xf32>, tensor<3x4x6xf32>) -> tensor<1x13x6xf32>
  return
}
