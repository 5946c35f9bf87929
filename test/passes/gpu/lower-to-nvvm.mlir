// RUN: lowering-opt %s --lowering-lower-to-nvvm --split-input-file | FileCheck %s --implicit-check-not=llvm.struct

gpu.module @device {
  // CHECK: llvm.mlir.global external @{{.*}} {addr_space = 3 : i32, alignment = 16 : i64}
  gpu.func @shares(%byte: i8, %at: index) kernel {
    %shared = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    memref.store %byte, %shared[%at] : memref<?xi8, #gpu.address_space<workgroup>>
    gpu.return
  }

  // CHECK-LABEL: llvm.func @gather(%{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: i32)
  // CHECK-SAME: nvvm.kernel, nvvm.maxntid = array<i32: 64, 1, 1>
  gpu.func @gather(%x: memref<99xf32>, %ids: memref<99xi64>, %n: index) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    // CHECK: nvvm.read.ptx.sreg.tid.x
    %thread = gpu.thread_id x
    %id = memref.load %ids[%thread] : memref<99xi64>
    // CHECK: llvm.intr.smax
    // CHECK: llvm.intr.smin
    // CHECK: llvm.trunc {{.*}} : i64 to i32
    %at = arith.index_cast %id : i64 to index
    %value = memref.load %x[%at] : memref<99xf32>
    // CHECK: llvm.call @__nv_tanhf
    %tanh = math.tanh %value : f32
    // CHECK: llvm.intr.sqrt
    %root = math.sqrt %tanh : f32
    // CHECK: nvvm.barrier0
    gpu.barrier
    memref.store %root, %x[%n] : memref<99xf32>
    gpu.return
  }
}

// The host's code stays as it is.
// CHECK-LABEL: func @host
// CHECK-NEXT: math.tanh
func.func @host(%x: f32) -> f32 {
  %y = math.tanh %x : f32
  return %y : f32
}

// -----

// EXAMPLE: --lowering-lower-to-nvvm
// CHECK-LABEL: llvm.func @in_place(%{{.*}}: !llvm.ptr)
// CHECK: %[[VALUE:.*]] = llvm.load
// CHECK: %[[TANH:.*]] = llvm.call @__nv_tanhf(%[[VALUE]])
// CHECK: llvm.store %[[TANH]]
gpu.module @device {
  gpu.func @in_place(%x: memref<64xf32>) kernel {
    %thread = gpu.thread_id x
    %value = memref.load %x[%thread] : memref<64xf32>
    %tanh = math.tanh %value : f32
    memref.store %tanh, %x[%thread] : memref<64xf32>
    gpu.return
  }
}
// EXAMPLE-END
