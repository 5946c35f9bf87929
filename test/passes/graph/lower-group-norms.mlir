// RUN: lowering-opt %s --lowering-lower-group-norms | FileCheck %s --implicit-check-not=lowering.group_norm

// EXAMPLE: --lowering-lower-group-norms
// CHECK-LABEL: func @channels_first
// CHECK: lowering.normalize {{.*}} row_rank = 3 {{.*}} -> tensor<1x2x3x4x5xf32>
// CHECK-NOT: linalg.generic
func.func @channels_first(%x: tensor<1x6x4x5xf32>) -> tensor<1x6x4x5xf32> {
  %0 = lowering.group_norm %x {groups = 2, epsilon = 0.25} : (tensor<1x6x4x5xf32>) -> tensor<1x6x4x5xf32>
  return %0 : tensor<1x6x4x5xf32>
}
// EXAMPLE-END

// Lines, then groups, for the mean and again for the variance.
// CHECK-LABEL: func @channels_last
// CHECK-NOT: lowering.normalize
// CHECK: "reduction"]} ins(%arg0 : {{.*}} outs(%{{.*}} : tensor<1x4x6xf32>)
// CHECK: "reduction"]} {{.*}} outs(%{{.*}} : tensor<1x2xf32>)
// CHECK: %[[MEAN:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<1x6xf32>)
// CHECK: "reduction"]} ins(%arg0, %[[MEAN]] :
// CHECK: %[[SCALE:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<1x6xf32>)
// CHECK: math.rsqrt
// CHECK: ins(%arg0, %[[MEAN]], %[[SCALE]] :
func.func @channels_last(%x: tensor<1x4x5x6xf32>) -> tensor<1x4x5x6xf32> {
  %0 = lowering.group_norm %x {groups = 2, epsilon = 0.25, channels_last} : (tensor<1x4x5x6xf32>) -> tensor<1x4x5x6xf32>
  return %0 : tensor<1x4x5x6xf32>
}
