// RUN: lowering-opt %s --lowering-lower-control-flow | FileCheck %s

// EXAMPLE: --lowering-lower-control-flow --cse
// The condition is computed before the loop, and again on the next values.
// CHECK-LABEL: func @loop
// CHECK: %[[ENTERS:.*]] = arith.cmpi slt
// CHECK: %[[COUNT:.*]] = tensor.extract %arg0[]
// CHECK: %[[SIZE:.*]] = tensor.dim %arg1
// CHECK: %[[LOOP:.*]]:3 = lowering.loop %[[ENTERS]](%[[COUNT]], %arg1, %[[SIZE]])
// CHECK: ^bb0(%{{.*}}: i64, %[[X:.*]]: tensor<?xf32>, %[[N:.*]]: index):
// CHECK: lowering.bind_sizes %[[X]] sizes[%[[N]]]
// CHECK: %[[LONGER:.*]] = lowering.concat {{.*}} sizes[%arg3]
// CHECK: %[[REPEATS:.*]] = arith.cmpi slt
// CHECK: lowering.yield %{{.*}}, %[[LONGER]], %arg3, %[[REPEATS]]
// CHECK: lowering.bind_sizes %[[LOOP]]#1 sizes[%[[LOOP]]#2]
func.func @loop(%start: tensor<i64>, %x: tensor<?xf32>, %end: i64, %n: index) -> tensor<?xf32> {
  %0:2 = scf.while (%i = %start, %y = %x) : (tensor<i64>, tensor<?xf32>) -> (tensor<i64>, tensor<?xf32>) {
    %count = tensor.extract %i[] : tensor<i64>
    %go = arith.cmpi slt, %count, %end : i64
    scf.condition(%go) %i, %y : tensor<i64>, tensor<?xf32>
  } do {
  ^bb0(%i: tensor<i64>, %y: tensor<?xf32>):
    %longer = lowering.concat %y, %x along 0 sizes[%n] : (tensor<?xf32>, tensor<?xf32>, index) -> tensor<?xf32>
    scf.yield %i, %longer : tensor<i64>, tensor<?xf32>
  }
  return %0#1 : tensor<?xf32>
}
// EXAMPLE-END

// A 0-d tensor of floats is data, and stays a tensor.
// CHECK-LABEL: func @branch
// CHECK: scf.if %arg0 -> (tensor<?xf32>, index, tensor<f32>)
func.func @branch(%c: i1, %a: tensor<?xf32>, %b: tensor<?xf32>, %s: tensor<f32>) -> (tensor<?xf32>, tensor<f32>) {
  %0:2 = scf.if %c -> (tensor<?xf32>, tensor<f32>) {
    scf.yield %a, %s : tensor<?xf32>, tensor<f32>
  } else {
    scf.yield %b, %s : tensor<?xf32>, tensor<f32>
  }
  return %0#0, %0#1 : tensor<?xf32>, tensor<f32>
}

// StableHLO's `while` passes on what its condition got. This one does not.
// CHECK-LABEL: func @other_form
// CHECK: scf.while
func.func @other_form(%c: i1, %a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
  %0 = scf.while (%x = %a) : (tensor<f32>) -> tensor<f32> {
    scf.condition(%c) %b : tensor<f32>
  } do {
  ^bb0(%x: tensor<f32>):
    scf.yield %x : tensor<f32>
  }
  return %0 : tensor<f32>
}
