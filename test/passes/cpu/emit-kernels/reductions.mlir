// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=memref.alloc

#id = affine_map<(i, j) -> (i, j)>
#row_sums = {indexing_maps = [#id, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}

// CHECK-LABEL: func private @reductions(
// CHECK: lowering.parallel
// CHECK: iter_args({{.*}} -> (vector<8xf32>)
// CHECK: arith.addf {{.*}} : vector<8xf32>
// CHECK: store {{.*}}, %arg1
func.func private @reductions(%x: tensor<4x64xf32>) -> tensor<4xf32>
    attributes {lowering.schedule = #lowering.loops<tile = [0], lanes = 1, reduction_lanes = 8>} {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %y = linalg.generic #row_sums ins(%x : tensor<4x64xf32>) outs(%zeros : tensor<4xf32>) {
  ^bb0(%in: f32, %total: f32):
    %r = arith.addf %total, %in : f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

#id = affine_map<(i, j) -> (i, j)>
#row_sums = {indexing_maps = [#id, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}

// expected-error @+1 {{its algorithm must be loops}}
func.func private @misfit(%x: tensor<4x64xf32>) -> tensor<4xf32>
    attributes {lowering.schedule = #lowering.rows<rows_per_task = 1, lanes = 8>} {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %y = linalg.generic #row_sums ins(%x : tensor<4x64xf32>) outs(%zeros : tensor<4xf32>) {
  ^bb0(%in: f32, %total: f32):
    %r = arith.addf %total, %in : f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}
