// RUN: lowering-opt %s --lowering-simulate-device --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=nvvm --implicit-check-not=gpu.

// CHECK: llvm.func @tanhf
// CHECK: llvm.func internal @kernel.code(%[[THREAD:.*]]: !llvm.ptr, %{{.*}}: !llvm.ptr)
gpu.module @device {
  llvm.func @__nv_tanhf(f32) -> f32
  llvm.func @kernel(%x: !llvm.ptr) attributes {nvvm.kernel} {
    %thread = nvvm.read.ptx.sreg.tid.x : i32
    // CHECK: %[[AT:.*]] = llvm.getelementptr {{.*}} f32
    %at = llvm.getelementptr %x[%thread] : (!llvm.ptr, i32) -> !llvm.ptr, f32
    // CHECK: llvm.call %{{.*}}(%[[THREAD]], %[[AT]],
    // CHECK-NEXT: llvm.load %[[AT]]
    %value = llvm.load %at : !llvm.ptr -> f32
    // CHECK: llvm.call @tanhf
    %tanh = llvm.call @__nv_tanhf(%value) : (f32) -> f32
    // CHECK: llvm.call %{{.*}}(%[[THREAD]], %{{[0-9]+}}) :
    nvvm.barrier0
    // CHECK: llvm.call %{{.*}}(%[[THREAD]], %[[AT]],
    // CHECK-NEXT: llvm.store %{{.*}}, %[[AT]]
    llvm.store %tanh, %at : f32, !llvm.ptr
    llvm.return
  }
}

// -----

gpu.module @device {
  llvm.func @counts(%x: !llvm.ptr, %step: i32) attributes {nvvm.kernel} {
    // expected-error @+1 {{the simulator cannot run 'llvm.atomicrmw'}}
    %old = llvm.atomicrmw add %x, %step monotonic : !llvm.ptr, i32
    llvm.return
  }
}

// -----

// EXAMPLE: --lowering-simulate-device --cse
// CHECK: llvm.func internal @clears.code(%[[THREAD:.*]]: !llvm.ptr, %{{.*}}: !llvm.ptr)
// CHECK: llvm.call %{{.*}}(%[[THREAD]], %[[AT:[0-9]+]],
// CHECK-NEXT: llvm.store %{{.*}}, %[[AT]]
gpu.module @device {
  llvm.func @clears(%x: !llvm.ptr) attributes {nvvm.kernel} {
    %zero = llvm.mlir.constant(0.0 : f32) : f32
    llvm.store %zero, %x : f32, !llvm.ptr
    llvm.return
  }
}
// EXAMPLE-END
