// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=scf.if

// CHECK-LABEL: func private @rows(
// CHECK: lowering.parallel %c5{{.*}} scratch %c32
// CHECK: arith.cmpf olt
// CHECK: arith.select
// CHECK: memref.store {{.*}}, %arg1
func.func private @rows(%x: tensor<5x16xf32>) -> tensor<5x16xi64>
    attributes {lowering.schedule = #lowering.loops<tile = [1], lanes = 1, reduction_lanes = 1>} {
  %0 = lowering.argsort %x along 1 : (tensor<5x16xf32>) -> tensor<5x16xi64> {
  ^bb0(%a: f32, %b: f32):
    %less = arith.cmpf olt, %a, %b : f32
    lowering.yield %less : i1
  }
  return %0 : tensor<5x16xi64>
}

// -----

// expected-error @+1 {{a sort has one lane}}
func.func private @lanes(%x: tensor<5x16xf32>) -> tensor<5x16xi64>
    attributes {lowering.schedule = #lowering.loops<tile = [0], lanes = 8, reduction_lanes = 1>} {
  %0 = lowering.argsort %x along 1 : (tensor<5x16xf32>) -> tensor<5x16xi64> {
  ^bb0(%a: f32, %b: f32):
    %less = arith.cmpf olt, %a, %b : f32
    lowering.yield %less : i1
  }
  return %0 : tensor<5x16xi64>
}
