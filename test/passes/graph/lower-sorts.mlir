// RUN: lowering-opt %s --lowering-lower-sorts | FileCheck %s --implicit-check-not=lowering.sort

// EXAMPLE: --lowering-lower-sorts --cse
// An input that the comparison does not read is no key.
// CHECK-LABEL: func @by_first
// CHECK: %[[ORDER:.*]] = lowering.argsort %arg0 along 1 : (tensor<2x9xf32>) -> tensor<2x9xi64>
// CHECK-NEXT: ^bb0(%{{[a-z0-9]*}}: f32, %{{[a-z0-9]*}}: f32):
// CHECK: linalg.generic {{.*}} ins(%[[ORDER]] :
// CHECK: tensor.extract %arg0[
// CHECK: linalg.generic {{.*}} ins(%[[ORDER]] :
// CHECK: tensor.extract %arg1[
func.func @by_first(%x: tensor<2x9xf32>, %y: tensor<2x9xi32>) -> (tensor<2x9xf32>, tensor<2x9xi32>) {
  %0:2 = lowering.sort %x, %y along 1 : (tensor<2x9xf32>, tensor<2x9xi32>) -> (tensor<2x9xf32>, tensor<2x9xi32>) {
  ^bb0(%a: f32, %b: f32, %c: i32, %d: i32):
    %less = arith.cmpf olt, %a, %b : f32
    lowering.yield %less : i1
  }
  return %0#0, %0#1 : tensor<2x9xf32>, tensor<2x9xi32>
}
// EXAMPLE-END
