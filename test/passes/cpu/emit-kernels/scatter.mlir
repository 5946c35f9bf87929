// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor

// Tasks divide the columns, and each goes through all five windows.
// CHECK-LABEL: func private @rows(
// CHECK: lowering.parallel
// CHECK: scf.for
// CHECK: memref.load %arg1
// CHECK: arith.cmpi ult
// CHECK: scf.if
// CHECK: vector.load %arg0
// CHECK: vector.load %arg2
// CHECK: arith.addf {{.*}} : vector<8xf32>
// CHECK: vector.store {{.*}}, %arg2
func.func private @rows(%new: tensor<5x1x16xf32>, %at: tensor<5x1xi64>) -> tensor<9x16xf32>
    attributes {lowering.schedule = #lowering.loops<tile = [8], lanes = 8, reduction_lanes = 1>} {
  %target = tensor.empty() : tensor<0xf32>
  %0 = lowering.scatter %new into %target at %at {dims = array<i64: 0>}
      : (tensor<0xf32>, tensor<5x1x16xf32>, tensor<5x1xi64>) -> tensor<9x16xf32> {
  ^bb0(%old: f32, %update: f32):
    %sum = arith.addf %old, %update : f32
    lowering.yield %sum : f32
  }
  return %0 : tensor<9x16xf32>
}

// -----

// expected-error @+1 {{windows that may overlap must be written by one task}}
func.func private @overlapping(%new: tensor<5x2x16xf32>, %at: tensor<5x1xi64>) -> tensor<9x16xf32>
    attributes {lowering.schedule = #lowering.loops<tile = [1, 0], lanes = 8, reduction_lanes = 1>} {
  %target = tensor.empty() : tensor<0xf32>
  %0 = lowering.scatter %new into %target at %at {dims = array<i64: 0>}
      : (tensor<0xf32>, tensor<5x2x16xf32>, tensor<5x1xi64>) -> tensor<9x16xf32> {
  ^bb0(%old: f32, %update: f32):
    %sum = arith.addf %old, %update : f32
    lowering.yield %sum : f32
  }
  return %0 : tensor<9x16xf32>
}
