// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80' --lowering-map-threads --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=tensor

#id = affine_map<(i, j) -> (i, j)>

// EXAMPLE: --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80' --lowering-map-threads --cse
// Thread t of block b takes the four elements from 4 * (128 * b + t).
// CHECK-LABEL: func private @map(
// CHECK: gpu.launch blocks({{.*}}) in (%{{.*}} = %c8{{.*}}) threads({{.*}}) in (%{{.*}} = %c128
// CHECK-NOT: scf.if
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK: math.exp {{.*}} : vector<4xf32>
// CHECK: vector.store {{.*}} {alignment = 16 : i64} {{.*}} vector<4xf32>
func.func private @map(%x: tensor<64x64xf32>) -> tensor<64x64xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 128, lanes = 4>} {
  %empty = tensor.empty() : tensor<64x64xf32>
  %y = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<64x64xf32>) outs(%empty : tensor<64x64xf32>) {
  ^bb0(%in: f32, %out: f32):
    %power = math.exp %in : f32
    linalg.yield %power : f32
  } -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}
// EXAMPLE-END

// The last block has threads to spare.
// CHECK-LABEL: func private @ragged(
// CHECK: gpu.launch
// CHECK: scf.if
// CHECK: memref.store
func.func private @ragged(%x: tensor<3x7xf32>) -> tensor<21xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 32, lanes = 1>} {
  %y = lowering.reshape %x : (tensor<3x7xf32>) -> tensor<21xf32>
  return %y : tensor<21xf32>
}

// CHECK-LABEL: func private @transpose(
// CHECK: memref.store {{.*}} memref<1056xf32, #gpu.address_space<workgroup>>
// CHECK: gpu.barrier
// CHECK: memref.load {{.*}} memref<1056xf32, #gpu.address_space<workgroup>>
func.func private @transpose(%x: tensor<64x32xf32>) -> tensor<32x64xf32>
    attributes {lowering.schedule = #lowering.squares<along = 0>} {
  %empty = tensor.empty() : tensor<32x64xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, #id], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<64x32xf32>) outs(%empty : tensor<32x64xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<32x64xf32>
  return %y : tensor<32x64xf32>
}

// -----

// expected-error @+1 {{lanes must divide its sizes, which allow 1}}
func.func private @tail(%x: tensor<3x7xf32>) -> tensor<21xf32>
    attributes {lowering.schedule = #lowering.threads<threads = 32, lanes = 4>} {
  %y = lowering.reshape %x : (tensor<3x7xf32>) -> tensor<21xf32>
  return %y : tensor<21xf32>
}

// -----

// expected-error @+1 {{its algorithm must be}}
func.func private @for_a_cpu(%x: tensor<4x8xf32>) -> tensor<32xf32>
    attributes {lowering.schedule = #lowering.loops<tile = [0], lanes = 4, reduction_lanes = 1>} {
  %y = lowering.reshape %x : (tensor<4x8xf32>) -> tensor<32xf32>
  return %y : tensor<32xf32>
}
