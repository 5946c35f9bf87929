// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=memref.load --implicit-check-not=memref.store

// CHECK-LABEL: func private @transpose(
// CHECK: vector.load %arg0{{.*}} vector<8xf32>
// CHECK-COUNT-8: vector.shuffle
// CHECK-NOT: vector.shuffle
// CHECK: vector.store {{.*}}, %arg1{{.*}} vector<4xf32>
func.func private @transpose(%x: tensor<32x16xf32>) -> tensor<16x32xf32>
    attributes {lowering.schedule = #lowering.transpose<along = 0, tile = [8, 8], lanes = 4>} {
  %empty = tensor.empty() : tensor<16x32xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<32x16xf32>) outs(%empty : tensor<16x32xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<16x32xf32>
  return %y : tensor<16x32xf32>
}

// -----

// expected-error @+1 {{along must be a dimension of the result before its last}}
func.func private @along_the_last(%x: tensor<32x16xf32>) -> tensor<16x32xf32>
    attributes {lowering.schedule = #lowering.transpose<along = 1, tile = [8, 8], lanes = 4>} {
  %y = lowering.reshape %x : (tensor<32x16xf32>) -> tensor<16x32xf32>
  return %y : tensor<16x32xf32>
}
