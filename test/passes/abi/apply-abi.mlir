// RUN: lowering-opt %s --lowering-apply-abi --split-input-file --verify-diagnostics | FileCheck %s

module attributes {lowering.manifest = {checks = ["first", "second"]}} {
  // CHECK: llvm.func @lowering_main(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: !llvm.ptr) -> i32
  func.func @main(%ok: i1, %n: index) -> memref<?xf32> {
    // CHECK: %[[STATUS:.*]] = llvm.mlir.constant(2 : i32)
    // CHECK: cf.cond_br
    // CHECK: llvm.return %[[STATUS]]
    lowering.assert %ok, "second"
    // CHECK: llvm.call %{{.*}}(%arg0, {{.*}} -> !llvm.ptr
    // CHECK: %[[NO_MEMORY:.*]] = llvm.mlir.constant(-1 : i32)
    // CHECK: llvm.return %[[NO_MEMORY]]
    %0 = memref.alloc(%n) : memref<?xf32>
    // CHECK: %[[FAILURE:.*]] = llvm.call @kernel(%arg0,
    // CHECK: llvm.return %[[FAILURE]]
    call @kernel(%0, %n) : (memref<?xf32>, index) -> ()
    return %0 : memref<?xf32>
  }

  // CHECK: llvm.func hidden @kernel(
  // CHECK: llvm.mlir.addressof @kernel.tasks0
  // CHECK: llvm.func internal @kernel.tasks0(
  // CHECK: scf.for
  // CHECK: call @sinf(
  func.func private @kernel(%y: memref<?xf32>, %n: index) {
    lowering.parallel %n scratch %n {
    ^bb0(%task: index, %scratch: memref<?xf32>):
      %0 = memref.load %y[%task] : memref<?xf32>
      %1 = func.call @sinf(%0) : (f32) -> f32
      memref.store %1, %y[%task] : memref<?xf32>
      lowering.yield
    }
    return
  }

  // A function of the C library keeps its own interface.
  // CHECK: func.func private @sinf(f32) -> f32
  func.func private @sinf(f32) -> f32
  // CHECK: llvm.mlir.global external constant @lowering_abi_version(2 : i32)
}

// -----

// A check in a loop ends the call, so the loop becomes blocks.
// CHECK: llvm.func @lowering_main(
// CHECK-NOT: scf.while
// CHECK: %[[STATUS:.*]] = llvm.mlir.constant(1 : i32)
// CHECK: llvm.return %[[STATUS]]
module attributes {lowering.manifest = {checks = ["inner"]}} {
  func.func @main(%go: i1, %ok: i1) {
    scf.while : () -> () {
      scf.condition(%go)
    } do {
      lowering.assert %ok, "inner"
      scf.yield
    }
    return
  }
}

// -----

// expected-error @+1 {{the module has no manifest}}
module {}
