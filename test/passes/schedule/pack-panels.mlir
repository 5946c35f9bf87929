// RUN: lowering-opt %s --lowering-pack-panels | FileCheck %s --implicit-check-not='"pack_'

#tiles = #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1>

// EXAMPLE: --lowering-pack-panels
// 20 columns fill two panels of 16, with zeros.
// CHECK-LABEL: func @padded_panels
// CHECK: %[[PANELS:.*]] = lowering.kernel "pack_2x64x16"
// CHECK: lowering.pad %arg1 {{.*}} -> tensor<64x32xf32>
// CHECK: lowering.matmul %arg0, %[[PANELS]] {{.*}}packed
func.func @padded_panels(%x: tensor<4x64xf32>, %w: tensor<64x20xf32>) -> tensor<4x20xf32> {
  %0 = lowering.kernel "matmul" attributes {schedule = #tiles} : tensor<4x20xf32> {
    %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<4x64xf32>, tensor<64x20xf32>) -> tensor<4x20xf32>
    lowering.yield %y : tensor<4x20xf32>
  }
  return %0 : tensor<4x20xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @already_packed
// CHECK: lowering.matmul %arg0, %arg1
func.func @already_packed(%x: tensor<4x64xf32>, %w: tensor<2x64x16xf32>) -> tensor<4x20xf32> {
  %0 = lowering.kernel "matmul" attributes {schedule = #tiles} : tensor<4x20xf32> {
    %y = lowering.matmul %x, %w {batch_rank = 0, packed} : (tensor<4x64xf32>, tensor<2x64x16xf32>) -> tensor<4x20xf32>
    lowering.yield %y : tensor<4x20xf32>
  }
  return %0 : tensor<4x20xf32>
}

// CHECK-LABEL: func @unscheduled
// CHECK: lowering.matmul %arg0, %arg1 {batch_rank = 0 : i64}
func.func @unscheduled(%x: tensor<4x64xf32>, %w: tensor<64x20xf32>) -> tensor<4x20xf32> {
  %0 = lowering.kernel "matmul" : tensor<4x20xf32> {
    %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<4x64xf32>, tensor<64x20xf32>) -> tensor<4x20xf32>
    lowering.yield %y : tensor<4x20xf32>
  }
  return %0 : tensor<4x20xf32>
}

// CHECK-LABEL: func @winograd
// CHECK: %[[PANELS:.*]] = lowering.kernel "pack_1x1x3x3x4x16"
// CHECK: lowering.kernel "pack_1x1x1x1x4x16"
// CHECK: %[[TRANSFORMED:.*]] = lowering.kernel "pack_winograd_1x1x6x6x4x16"
// CHECK: lowering.conv %arg0, %[[PANELS]] transformed %[[TRANSFORMED]]
func.func @winograd(%x: tensor<1x8x8x4xf32>, %w: tensor<1x3x3x4x16xf32>) -> tensor<1x6x6x16xf32> {
  %0 = lowering.kernel "conv" attributes {schedule = #lowering.winograd<patch = 4, tiles = #tiles>} : tensor<1x6x6x16xf32> {
    %y = lowering.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, low = array<i64: 0, 0>}
        : (tensor<1x8x8x4xf32>, tensor<1x3x3x4x16xf32>) -> tensor<1x6x6x16xf32>
    lowering.yield %y : tensor<1x6x6x16xf32>
  }
  return %0 : tensor<1x6x6x16xf32>
}
