// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=memref.alloc

// CHECK-LABEL: func private @rows(
// CHECK: lowering.parallel
// CHECK: vector.load %arg0
// CHECK-NOT: %arg0
// CHECK: math.exp {{.*}} : vector<8xf32>
// CHECK: arith.divf {{.*}} : f32
// CHECK: vector.store {{.*}}, %arg1
func.func private @rows(%x: tensor<2x64xf32>) -> tensor<2x64xf32>
    attributes {lowering.schedule = #lowering.rows<rows_per_task = 1, lanes = 8>} {
  %y = lowering.softmax %x : (tensor<2x64xf32>) -> tensor<2x64xf32>
  return %y : tensor<2x64xf32>
}

// -----

// expected-error @+1 {{its algorithm must be rows}}
func.func private @misfit(%x: tensor<2x64xf32>) -> tensor<2x64xf32>
    attributes {lowering.schedule = #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1>} {
  %y = lowering.softmax %x : (tensor<2x64xf32>) -> tensor<2x64xf32>
  return %y : tensor<2x64xf32>
}

// -----

// The source is read once. The mean and the variance are a pass each.
// CHECK-LABEL: func private @norm(
// CHECK: vector.load %arg0
// CHECK-NOT: %arg0
// CHECK-COUNT-2: vector.reduction <add>
// CHECK: math.sqrt {{.*}} : f32
// CHECK: vector.store {{.*}}, %arg1
func.func private @norm(%x: tensor<2x64xf32>) -> tensor<2x64xf32>
    attributes {lowering.schedule = #lowering.rows<rows_per_task = 1, lanes = 8>} {
  %y = lowering.normalize %x {epsilon = 1.0e-5, center} : (tensor<2x64xf32>) -> tensor<2x64xf32>
  return %y : tensor<2x64xf32>
}
