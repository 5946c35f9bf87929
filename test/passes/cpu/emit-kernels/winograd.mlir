// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=memref.alloc

// The input is transformed unless the scratch holds it. The plain filter is read only for a spoilt patch.
// CHECK-LABEL: func private @winograd(
// CHECK: lowering.parallel
// CHECK: arith.cmpi ne
// CHECK: llvm.intr.expect
// CHECK-NEXT: scf.if
// CHECK: vector.load %arg2
// CHECK-COUNT-2: vector.fma {{.*}} : vector<8xf32>
// CHECK: arith.cmpf ugt
// CHECK: scf.if
// CHECK: vector.load %arg1
// CHECK: vector.store {{.*}}, %arg3
func.func private @winograd(%x: tensor<1x8x8x8xf32>, %w: tensor<1x1x3x3x8x8xf32>, %t: tensor<1x1x4x4x8x8xf32>) -> tensor<1x6x6x8xf32>
    attributes {lowering.schedule = #lowering.winograd<patch = 2, tiles = <rows = 2, vectors = 1, lanes = 8, unroll = 1, tiles_per_task = 1>>} {
  %y = lowering.conv %x, %w transformed %t {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, low = array<i64: 0, 0>, packed}
      : (tensor<1x8x8x8xf32>, tensor<1x1x3x3x8x8xf32>, tensor<1x1x4x4x8x8xf32>) -> tensor<1x6x6x8xf32>
  return %y : tensor<1x6x6x8xf32>
}

// -----

// expected-error @+1 {{its filter is not transformed for this patch}}
func.func private @other_patch(%x: tensor<1x8x8x8xf32>, %w: tensor<1x1x3x3x8x8xf32>, %t: tensor<1x1x4x4x8x8xf32>) -> tensor<1x6x6x8xf32>
    attributes {lowering.schedule = #lowering.winograd<patch = 4, tiles = <rows = 2, vectors = 1, lanes = 8, unroll = 1, tiles_per_task = 1>>} {
  %y = lowering.conv %x, %w transformed %t {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, low = array<i64: 0, 0>, packed}
      : (tensor<1x8x8x8xf32>, tensor<1x1x3x3x8x8xf32>, tensor<1x1x4x4x8x8xf32>) -> tensor<1x6x6x8xf32>
  return %y : tensor<1x6x6x8xf32>
}
