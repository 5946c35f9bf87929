// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=memref.alloc

// CHECK-LABEL: func private @conv(
// CHECK: lowering.parallel
// CHECK: scf.if
// CHECK: iter_args
// CHECK-COUNT-4: vector.fma {{.*}} : vector<8xf32>
// CHECK-NEXT: scf.yield
// CHECK: } else {
// CHECK: memref.get_global @zeros_4
// CHECK: iter_args
// CHECK-COUNT-4: vector.fma {{.*}} : vector<8xf32>
// CHECK-NEXT: scf.yield
// CHECK: vector.store {{.*}}, %arg2
func.func private @conv(%x: tensor<1x8x4xf32>, %w: tensor<1x1x3x4x16xf32>) -> tensor<1x8x16xf32>
    attributes {lowering.schedule = #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1>} {
  %y = lowering.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, low = array<i64: 1>, packed}
      : (tensor<1x8x4xf32>, tensor<1x1x3x4x16xf32>) -> tensor<1x8x16xf32>
  return %y : tensor<1x8x16xf32>
}

// -----

// expected-error @+1 {{its algorithm must be tiles}}
func.func private @misfit(%x: tensor<1x8x4xf32>, %w: tensor<1x1x3x4x16xf32>) -> tensor<1x8x16xf32>
    attributes {lowering.schedule = #lowering.rows<rows_per_task = 1, lanes = 8>} {
  %y = lowering.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, low = array<i64: 1>, packed}
      : (tensor<1x8x4xf32>, tensor<1x1x3x4x16xf32>) -> tensor<1x8x16xf32>
  return %y : tensor<1x8x16xf32>
}
