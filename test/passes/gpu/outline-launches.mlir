// RUN: lowering-opt %s --lowering-outline-launches | FileCheck %s

// CHECK: gpu.module @device
// CHECK: gpu.func @copy(%[[N:.*]]: index, %{{.*}} {llvm.noalias, llvm.readonly}, %{{.*}} {llvm.noalias}) kernel
// CHECK-SAME: known_block_size = array<i32: 64, 1, 1>
// CHECK: arith.addi %[[N]], %[[N]]
// CHECK: gpu.func @copy_1(%{{.*}} {llvm.noalias}) kernel

// EXAMPLE: --lowering-outline-launches --cse
// CHECK: func @copy(%[[X:[^:]*]]: {{.*}}, %[[Y:[^:]*]]: {{.*}}, %[[UNUSED:[^:]*]]: {{.*}}, %[[COUNT:[^:]*]]: index)
// CHECK: lowering.launch "copy" blocks %[[COUNT]] threads 64 shared 256 "srw"(%[[COUNT]], %[[X]], %[[Y]])
// CHECK: lowering.launch "copy_1" blocks %{{.*}} threads 64 shared 0 "w"(%[[Y]])
func.func @copy(%x: memref<?xf32>, %y: memref<?xf32>, %unused: memref<?xf32>, %n: index) {
  %one = arith.constant 1 : index
  %threads = arith.constant 64 : index
  %shared = arith.constant 256 : i32
  %twice = arith.addi %n, %n : index
  gpu.launch blocks(%i, %j, %k) in (%a = %n, %b = %one, %c = %one)
      threads(%p, %q, %r) in (%d = %threads, %e = %one, %f = %one) dynamic_shared_memory_size %shared {
    %at = arith.muli %twice, %one : index
    %value = memref.load %x[%at] : memref<?xf32>
    memref.store %value, %y[%at] : memref<?xf32>
    gpu.terminator
  }
  gpu.launch blocks(%i, %j, %k) in (%a = %one, %b = %one, %c = %one)
      threads(%p, %q, %r) in (%d = %threads, %e = %one, %f = %one) {
    %zero = arith.constant 0.0 : f32
    memref.store %zero, %y[%one] : memref<?xf32>
    gpu.terminator
  }
  return
}
// EXAMPLE-END
