// RUN: lowering-opt %s --lowering-plan-memory --cse | FileCheck %s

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
func.func @reuses(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = lowering.call @step(%x) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %1 = lowering.call @step(%0) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = lowering.call @step(%1) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %3 = lowering.call @step(%2) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %3 : tensor<2x8xf32>
}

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
