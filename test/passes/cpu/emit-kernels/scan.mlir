// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor

// Down the columns, eight at a time.
// CHECK-LABEL: func private @columns(
// CHECK: scf.for {{.*}} iter_args(%[[TOTAL:.*]] = %{{.*}}) -> (vector<8xf32>)
// CHECK: %[[NEXT:.*]] = arith.addf %[[TOTAL]],
// CHECK: vector.store %[[NEXT]], %arg2
// CHECK: scf.yield %[[NEXT]]
func.func private @columns(%x: tensor<5x16xf32>, %init: f32) -> tensor<5x16xf32>
    attributes {lowering.schedule = #lowering.loops<tile = [0, 0], lanes = 8, reduction_lanes = 1>} {
  %0 = lowering.scan %x from %init along 0 : (tensor<5x16xf32>, f32) -> tensor<5x16xf32> {
  ^bb0(%total: f32, %element: f32):
    %sum = arith.addf %total, %element : f32
    lowering.yield %sum : f32
  }
  return %0 : tensor<5x16xf32>
}
