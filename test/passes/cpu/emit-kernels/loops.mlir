// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=memref.alloc

#id = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}

// EXAMPLE: --lowering-emit-kernels --canonicalize
// CHECK-LABEL: func private @loops(
// CHECK: lowering.parallel
// CHECK: scf.for
// CHECK: vector.load %arg0
// CHECK: math.exp {{.*}} : vector<8xf32>
// CHECK: vector.store {{.*}}, %arg1
// CHECK: math.exp
func.func private @loops(%x: tensor<2x9xf32>) -> tensor<2x9xf32>
    attributes {lowering.schedule = #lowering.loops<tile = [0], lanes = 8, reduction_lanes = 1>} {
  %y_init = tensor.empty() : tensor<2x9xf32>
  %y = linalg.generic #map ins(%x : tensor<2x9xf32>) outs(%y_init : tensor<2x9xf32>) {
  ^bb0(%in: f32, %out: f32):
    %r = math.exp %in : f32
    linalg.yield %r : f32
  } -> tensor<2x9xf32>
  return %y : tensor<2x9xf32>
}
// EXAMPLE-END

// -----

#id = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}

// expected-error @+1 {{the tile has more dimensions than the result}}
func.func private @misfit(%x: tensor<2x9xf32>) -> tensor<2x9xf32>
    attributes {lowering.schedule = #lowering.loops<tile = [1, 1, 0], lanes = 8, reduction_lanes = 1>} {
  %y_init = tensor.empty() : tensor<2x9xf32>
  %y = linalg.generic #map ins(%x : tensor<2x9xf32>) outs(%y_init : tensor<2x9xf32>) {
  ^bb0(%in: f32, %out: f32):
    %r = math.exp %in : f32
    linalg.yield %r : f32
  } -> tensor<2x9xf32>
  return %y : tensor<2x9xf32>
}
