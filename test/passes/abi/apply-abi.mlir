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
  // CHECK: llvm.mlir.global external constant @lowering_abi_version(4 : i32)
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

// Each 64th iteration of the program's loops polls, by a parallel loop of no tasks.
// CHECK: llvm.func @lowering_main(
// CHECK: llvm.mlir.constant(64 : i64)
// CHECK: %[[ITERATION:.*]] = llvm.mul
// CHECK: llvm.sub %{{.*}}, %[[ITERATION]]
// CHECK: llvm.cond_br %{{.*}} weights
// CHECK: %[[STATUS:.*]] = llvm.call %{{.*}}(%arg0,
// CHECK: llvm.return %[[STATUS]]
module attributes {lowering.manifest = {checks = []}} {
  func.func @main(%go: i1) {
    scf.while : () -> () {
      scf.condition(%go)
    } do {
      scf.yield
    }
    return
  }

  // So does a task's loop that is marked. Its runtime is before its arguments.
  // CHECK: llvm.func internal @kernel.tasks0(
  // CHECK: %[[SLOT:.*]] = llvm.getelementptr %arg0[-1]
  // CHECK: %[[RUNTIME:.*]] = llvm.load %[[SLOT]]
  // CHECK: llvm.call %{{.*}}(%[[RUNTIME]],
  // CHECK: llvm.return{{$}}
  func.func private @kernel(%n: index) {
    lowering.parallel %n scratch %n {
    ^bb0(%task: index, %scratch: memref<?xf32>):
      %one = arith.constant 1 : index
      scf.for %i = %task to %n step %one {
      } {lowering.poll = 4096}
      lowering.yield
    }
    return
  }
}

// -----

// expected-error @+1 {{the module has no manifest}}
module {}

// -----

// EXAMPLE: --lowering-apply-abi --canonicalize --cse
// A failed check returns its message's number, counted from 1.
// CHECK: llvm.func @lowering_main(
// CHECK: %[[STATUS:.*]] = llvm.mlir.constant(1 : i32)
// CHECK: llvm.return %[[STATUS]]
module attributes {lowering.manifest = {checks = ["n must be positive"]}} {
  func.func @main(%n: index) {
    %zero = arith.constant 0 : index
    %ok = arith.cmpi sgt, %n, %zero : index
    lowering.assert %ok, "n must be positive"
    return
  }
}
// EXAMPLE-END
