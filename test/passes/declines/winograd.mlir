// RUN: lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' --lowering-select-schedules \
// RUN:   --lowering-report-declines --verify-diagnostics -o /dev/null

func.func @taken(%x: tensor<1x34x34x64xf32>, %w: tensor<1x3x3x64x64xf32> {lowering.constant}) {
  %0 = lowering.kernel "conv" : tensor<1x32x32x64xf32> {
    %y = lowering.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, low = array<i64: 0, 0>}
        : (tensor<1x34x34x64xf32>, tensor<1x3x3x64x64xf32>) -> tensor<1x32x32x64xf32>
    lowering.yield %y : tensor<1x32x32x64xf32>
  }
  return
}

// The method is only for windows of 3 by 3, so others have nothing to report.
func.func @pointwise(%x: tensor<1x34x34x64xf32>, %w: tensor<1x1x1x64x64xf32> {lowering.constant}) {
  %0 = lowering.kernel "conv" : tensor<1x34x34x64xf32> {
    %y = lowering.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, low = array<i64: 0, 0>}
        : (tensor<1x34x34x64xf32>, tensor<1x1x1x64x64xf32>) -> tensor<1x34x34x64xf32>
    lowering.yield %y : tensor<1x34x34x64xf32>
  }
  return
}

func.func @stride(%x: tensor<1x34x34x64xf32>, %w: tensor<1x3x3x64x64xf32> {lowering.constant}) {
  %0 = lowering.kernel "conv" : tensor<1x16x16x64xf32> {
    // expected-remark @+1 {{convolution: Winograd's method takes stride=1, and this has stride=(2, 2)}}
    %y = lowering.conv %x, %w {strides = array<i64: 2, 2>, dilations = array<i64: 1, 1>, low = array<i64: 0, 0>}
        : (tensor<1x34x34x64xf32>, tensor<1x3x3x64x64xf32>) -> tensor<1x16x16x64xf32>
    lowering.yield %y : tensor<1x16x16x64xf32>
  }
  return
}

func.func @dilation(%x: tensor<1x34x34x64xf32>, %w: tensor<1x3x3x64x64xf32> {lowering.constant}) {
  %0 = lowering.kernel "conv" : tensor<1x32x30x64xf32> {
    // expected-remark @+1 {{convolution: Winograd's method takes dilation=1, and this has dilation=(1, 2)}}
    %y = lowering.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 2>, low = array<i64: 0, 0>}
        : (tensor<1x34x34x64xf32>, tensor<1x3x3x64x64xf32>) -> tensor<1x32x30x64xf32>
    lowering.yield %y : tensor<1x32x30x64xf32>
  }
  return
}

func.func @groups(%x: tensor<1x34x34x64xf32>, %w: tensor<2x3x3x32x32xf32> {lowering.constant}) {
  %0 = lowering.kernel "conv" : tensor<1x32x32x64xf32> {
    // expected-remark @+1 {{convolution: Winograd's method takes groups=1, and this has groups=2}}
    %y = lowering.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, low = array<i64: 0, 0>}
        : (tensor<1x34x34x64xf32>, tensor<2x3x3x32x32xf32>) -> tensor<1x32x32x64xf32>
    lowering.yield %y : tensor<1x32x32x64xf32>
  }
  return
}

// So few pixels do not pay for transforming the filter in each call.
func.func @changing_weight(%x: tensor<1x10x10x64xf32>, %w: tensor<1x3x3x64x64xf32>) {
  %0 = lowering.kernel "conv" : tensor<1x8x8x64xf32> {
    // expected-remark @+1 {{convolution: Winograd's method must take under 80% of the direct method's time}}
    %y = lowering.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, low = array<i64: 0, 0>}
        : (tensor<1x10x10x64xf32>, tensor<1x3x3x64x64xf32>) -> tensor<1x8x8x64xf32>
    lowering.yield %y : tensor<1x8x8x64xf32>
  }
  return
}

func.func @few_channels(%x: tensor<1x34x34x1xf32>, %w: tensor<1x3x3x1x64xf32> {lowering.constant}) {
  %0 = lowering.kernel "conv" : tensor<1x32x32x64xf32> {
    // expected-remark @+1 {{convolution: Winograd's method must take under 80% of the direct method's time, and here is estimated at}}
    %y = lowering.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, low = array<i64: 0, 0>}
        : (tensor<1x34x34x1xf32>, tensor<1x3x3x1x64xf32>) -> tensor<1x32x32x64xf32>
    lowering.yield %y : tensor<1x32x32x64xf32>
  }
  return
}
