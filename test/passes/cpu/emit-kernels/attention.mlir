// RUN: lowering-opt %s --lowering-emit-kernels --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor --implicit-check-not=memref.alloc

// CHECK-LABEL: func private @attention(
// CHECK: lowering.parallel
// CHECK: iter_args
// CHECK-COUNT-4: vector.fma {{.*}} : vector<8xf32>
// CHECK-NEXT: scf.yield
// CHECK: math.exp
// CHECK: iter_args
// CHECK-COUNT-4: vector.fma {{.*}} : vector<8xf32>
// CHECK-NEXT: scf.yield
// CHECK: vector.store {{.*}}, %arg3
func.func private @attention(%q: tensor<4x16xf32>, %k: tensor<2x16x16xf32>, %v: tensor<1x32x16xf32>) -> tensor<4x16xf32>
    attributes {lowering.schedule = #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1>} {
  %y = lowering.attention %q, %k, %v {scale = 0.25, packed} : (tensor<4x16xf32>, tensor<2x16x16xf32>, tensor<1x32x16xf32>) -> tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}

// -----

// The region runs on whole vectors, with no tail for the 21 keys.
// CHECK-LABEL: func private @capped(
// CHECK: math.tanh {{.*}} : vector<16xf32>
// CHECK-NOT: math.tanh
// CHECK: math.exp
// CHECK: arith.truncf {{.*}} to vector<16xbf16>
func.func private @capped(%q: tensor<4x16xf32>, %k: tensor<2x16x16xf32>, %v: tensor<1x21x16xf32>) -> tensor<4x16xf32>
    attributes {lowering.schedule = #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1>} {
  %y = lowering.attention %q, %k, %v {scale = 0.25, packed, weights = bf16} : (tensor<4x16xf32>, tensor<2x16x16xf32>, tensor<1x21x16xf32>) -> tensor<4x16xf32> {
  ^bb0(%product: f32):
    %score = math.tanh %product : f32
    lowering.yield %score : f32
  }
  return %y : tensor<4x16xf32>
}

// -----

// expected-error @+1 {{its algorithm must be tiles}}
func.func private @misfit(%q: tensor<4x16xf32>, %k: tensor<2x16x16xf32>, %v: tensor<1x32x16xf32>) -> tensor<4x16xf32>
    attributes {lowering.schedule = #lowering.rows<rows_per_task = 1, lanes = 8>} {
  %y = lowering.attention %q, %k, %v {scale = 0.25, packed} : (tensor<4x16xf32>, tensor<2x16x16xf32>, tensor<1x32x16xf32>) -> tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}
