// RUN: lowering-opt %s --lowering-plan-memory --cse | FileCheck %s
// RUN: lowering-opt %s --lowering-plan-memory=separate-buffers | FileCheck %s --check-prefix=SEPARATE --implicit-check-not=memref.view

func.func private @count(memref<?xindex>)

// EXAMPLE: --lowering-plan-memory --cse
func.func private @step(memref<?xf32>, memref<?xf32>)

// Of three tensors of 64 bytes, the first and the last are never live together.
// CHECK-LABEL: func @reuses
// CHECK: %[[ARENA:.*]] = memref.alloc(%c128{{.*}}) : memref<?xi8>
// CHECK-DAG: %[[A:.*]] = memref.view %[[ARENA]][%c0
// CHECK-DAG: %[[B:.*]] = memref.view %[[ARENA]][%c64
// CHECK: call @step(%arg0, %[[A]])
// CHECK: call @step(%[[A]], %[[B]])
// CHECK: call @step(%[[B]], %[[A]])
// CHECK: %[[RESULT:.*]] = memref.alloc
// CHECK: call @step(%[[A]], %[[RESULT]])
// CHECK: return %[[RESULT]]
// SEPARATE-LABEL: func @reuses
// SEPARATE-COUNT-4: memref.alloc(
func.func @reuses(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = lowering.call @step(%x) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %1 = lowering.call @step(%0) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = lowering.call @step(%1) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %3 = lowering.call @step(%2) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %3 : tensor<2x8xf32>
}
// EXAMPLE-END

// The caller owns each result, so none is in an arena or is an argument.
// CHECK-LABEL: func @results
// CHECK-NOT: memref<?xi8>
// CHECK: %[[FROM:.*]] = memref.reinterpret_cast %arg0
// CHECK: %[[TO:.*]] = memref.reinterpret_cast %[[COPY:[a-z_0-9]+]] to
// CHECK: memref.copy %[[FROM]], %[[TO]]
// CHECK: return %{{.*}}, %[[COPY]] :
func.func @results(%x: tensor<2x8xf32>) -> (tensor<2x8xf32>, tensor<2x8xf32>) {
  %0 = lowering.call @step(%x) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %0, %x : tensor<2x8xf32>, tensor<2x8xf32>
}

// CHECK-LABEL: func @overwrites
// CHECK: call @step(%arg0, %[[A:[a-z_0-9]+]])
// CHECK-NEXT: call @step(%arg0, %[[A]])
// CHECK-NEXT: return %[[A]]
func.func @overwrites(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = lowering.call @step(%x) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = lowering.call @step(%x) into(%0 : tensor<8xf32>) : (tensor<8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// An argument, a tensor that the kernel reads, and one that is read later.
// CHECK-LABEL: func @spares
// CHECK-COUNT-3: memref.copy
// CHECK-NOT: memref.copy
func.func @spares(%x: tensor<8xf32>, %y: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = lowering.call @step(%y) into(%x : tensor<8xf32>) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = lowering.call @step(%0) into(%0 : tensor<8xf32>) : (tensor<8xf32>) -> tensor<8xf32>
  %2 = lowering.call @step(%y) into(%1 : tensor<8xf32>) : (tensor<8xf32>) -> tensor<8xf32>
  return %1, %2 : tensor<8xf32>, tensor<8xf32>
}

// A size from data gets a second arena, after the check on it.
// CHECK-LABEL: func @size_from_data
// CHECK: memref.alloc({{.*}}) : memref<?xi8>
// CHECK: memref.load
// CHECK: lowering.assert
// CHECK: memref.alloc({{.*}}) : memref<?xi8>
func.func @size_from_data(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = lowering.call @count() : () -> tensor<index>
  %n = tensor.extract %0[] : tensor<index>
  %1 = lowering.call @step(%x) sizes[%n] : (tensor<8xf32>) -> tensor<?xf32>
  %c0 = arith.constant 0 : index
  %ok = arith.cmpi sge, %n, %c0 : index
  lowering.assert %ok, "negative"
  %2 = lowering.call @step(%1) : (tensor<?xf32>) -> tensor<8xf32>
  return %2 : tensor<8xf32>
}

// An iteration copies nothing, and allocates only if a block is too small.
// CHECK-LABEL: func @iterations
// CHECK: scf.while
// CHECK-NOT: memref.copy
// CHECK: scf.if
// CHECK-NEXT: arith.addi
// CHECK-NEXT: arith.maxsi
// CHECK-NEXT: memref.alloc(
// CHECK-NOT: {{memref.copy|memref.alloc\(}}
// CHECK: return
func.func @iterations(%x: tensor<8xf32>) -> tensor<8xf32> {
  %go = arith.constant true
  %0 = lowering.loop %go(%x) : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%carry: tensor<8xf32>):
    %1 = lowering.call @step(%carry) : (tensor<8xf32>) -> tensor<8xf32>
    %2 = lowering.call @step(%x) into(%1 : tensor<8xf32>) : (tensor<8xf32>) -> tensor<8xf32>
    lowering.yield %2, %go : tensor<8xf32>, i1
  }
  return %0 : tensor<8xf32>
}

func.func private @write(memref<?xf32>)

// What is passed on stays in the argument, through a branch too. Any other result is a copy.
// CHECK-LABEL: func @updates_an_argument
// CHECK: %[[EITHER:.*]] = scf.if
// CHECK-NEXT: call @write(%arg0)
// CHECK-NEXT: scf.yield %arg0
// CHECK: %[[COPY:.*]] = memref.alloc
// CHECK: memref.copy
// CHECK: call @write(%[[EITHER]])
// CHECK: %[[OTHER:.*]] = memref.alloc
// CHECK: memref.copy
// CHECK-NEXT: return %[[OTHER]], %[[EITHER]]
func.func @updates_an_argument(%cache: tensor<64xf32>, %x: tensor<64xf32>, %flag: tensor<i1>) -> (tensor<64xf32>, tensor<64xf32>) {
  %taken = tensor.extract %flag[] : tensor<i1>
  %0 = scf.if %taken -> tensor<64xf32> {
    %written = lowering.call @write() into(%cache : tensor<64xf32>) {lowering.in_place} : () -> tensor<64xf32>
    scf.yield {lowering.passes_on = array<i64: 0>} %written : tensor<64xf32>
  } else {
    scf.yield %x : tensor<64xf32>
  }
  %1 = lowering.call @write() into(%0 : tensor<64xf32>) {lowering.in_place} : () -> tensor<64xf32>
  return {lowering.passes_on = array<i64: 1>} %1, %1 : tensor<64xf32>, tensor<64xf32>
}
