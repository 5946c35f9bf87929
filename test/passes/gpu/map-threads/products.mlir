// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80 features=+tf32' --lowering-map-threads --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not='tensor<' --implicit-check-not=gpu.barrier --implicit-check-not=math.fma --implicit-check-not=lowering.scratch

// Each step stores its tiles, waits once, fetches the next ones, and multiplies.
// CHECK-LABEL: func private @matmul(
// CHECK: gpu.launch blocks({{.*}}) in (%{{.*}} = %c4
// CHECK: scf.for
// CHECK-COUNT-2: vector.store {{.*}}workgroup>>, vector<4xf32>
// CHECK: gpu.barrier
// CHECK-COUNT-2: vector.load {{.*}} memref<?xf32>, vector<4xf32>
// CHECK-COUNT-64: math.fma {{.*}} vector<2xf32>
// CHECK: nvvm.minctasm = 1
func.func private @matmul(%x: tensor<64x64xf32>, %w: tensor<64x64xf32>) -> tensor<64x64xf32>
    attributes {lowering.schedule = #lowering.blocks<rows = 32, columns = 32, depth = 16, warps_down = 2, warps_across = 2>} {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}

// CHECK-LABEL: func private @half_precision(
// CHECK: gpu.barrier
// CHECK: nvgpu.ldmatrix {{.*}} transpose = true
// CHECK: nvgpu.ldmatrix {{.*}} transpose = false
// CHECK-COUNT-2: nvvm.mma.sync {{.*}}bf16{{.*}} shape = #nvvm.shape<m = 16, n = 8, k = 16>
func.func private @half_precision(%x: tensor<64x64xi16>, %w: tensor<64x64xi16>) -> tensor<64x64xf32>
    attributes {lowering.schedule = #lowering.blocks<rows = 32, columns = 32, depth = 16, warps_down = 2, warps_across = 2, tensor_cores = 1>} {
  %y = lowering.matmul %x, %w {batch_rank = 0, lowering.half = bf16} : (tensor<64x64xi16>, tensor<64x64xi16>) -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}

// CHECK-LABEL: func private @tf32(
// CHECK: nvvm.convert.float.to.tf32
// CHECK: gpu.barrier
// CHECK-COUNT-4: nvvm.mma.sync {{.*}}tf32{{.*}} shape = #nvvm.shape<m = 16, n = 8, k = 8>
func.func private @tf32(%x: tensor<64x64xf32>, %w: tensor<64x64xf32>) -> tensor<64x64xf32>
    attributes {lowering.schedule = #lowering.blocks<rows = 32, columns = 32, depth = 16, warps_down = 2, warps_across = 2, tensor_cores = 1>} {
  %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}

// The windows go straight to shared memory, with zeros for the padding.
// CHECK-LABEL: func private @conv(
// CHECK: gpu.launch
// CHECK: scf.if {{.*}} -> (vector<4xf32>)
// CHECK: gpu.barrier
// CHECK-COUNT-64: math.fma
// CHECK-NOT: gpu.launch
func.func private @conv(%x: tensor<1x64x16xf32>, %w: tensor<1x1x3x16x32xf32>) -> tensor<1x64x32xf32>
    attributes {lowering.schedule = #lowering.blocks<rows = 32, columns = 32, depth = 16, warps_down = 2, warps_across = 2, packed = 1>} {
  %y = lowering.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, low = array<i64: 1>, packed}
      : (tensor<1x64x16xf32>, tensor<1x1x3x16x32xf32>) -> tensor<1x64x32xf32>
  return %y : tensor<1x64x32xf32>
}

// -----

// expected-error @+1 {{16-bit floats are multiplied on tensor cores}}
func.func private @half_precision_by_fma(%x: tensor<64x64xi16>, %w: tensor<64x64xi16>) -> tensor<64x64xf32>
    attributes {lowering.schedule = #lowering.blocks<rows = 32, columns = 32, depth = 16, warps_down = 2, warps_across = 2>} {
  %y = lowering.matmul %x, %w {batch_rank = 0, lowering.half = f16} : (tensor<64x64xi16>, tensor<64x64xi16>) -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}
