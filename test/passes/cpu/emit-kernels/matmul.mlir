// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=memref.alloc

// CHECK-LABEL: func private @matmul(
// CHECK: lowering.parallel
// CHECK: iter_args
// CHECK-COUNT-4: vector.fma {{.*}} : vector<8xf32>
// CHECK-NEXT: scf.yield
// CHECK: vector.store {{.*}}, %arg2
func.func private @matmul(%x: tensor<4x64xf32>, %w: tensor<2x64x16xf32>) -> tensor<4x32xf32>
    attributes {lowering.schedule = #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1>} {
  %y = lowering.matmul %x, %w {batch_rank = 0, packed} : (tensor<4x64xf32>, tensor<2x64x16xf32>) -> tensor<4x32xf32>
  return %y : tensor<4x32xf32>
}

// -----

// expected-error @+1 {{not packed in panels as wide as the tile}}
func.func private @misfit(%x: tensor<4x64xf32>, %w: tensor<2x64x16xf32>) -> tensor<4x32xf32>
    attributes {lowering.schedule = #lowering.tiles<rows = 2, vectors = 1, lanes = 8, unroll = 1, tiles_per_task = 1>} {
  %y = lowering.matmul %x, %w {batch_rank = 0, packed} : (tensor<4x64xf32>, tensor<2x64x16xf32>) -> tensor<4x32xf32>
  return %y : tensor<4x32xf32>
}
