// RUN: lowering-opt %s --lowering-lower-sorts --lowering-specialize-sorts | FileCheck %s

// EXAMPLE: --lowering-lower-sorts --lowering-specialize-sorts --cse
// CHECK-LABEL: func @largest_five
// CHECK: lowering.order {{.*}} along 1 : (tensor<2x900xi32>, index) -> tensor<2x5xi64>
// CHECK-NOT: lowering.order
func.func @largest_five(%x: tensor<2x900xi32>) -> tensor<2x5xi32> {
  %0 = lowering.sort %x along 1 : (tensor<2x900xi32>) -> tensor<2x900xi32> {
  ^bb0(%a: i32, %b: i32):
    %first = arith.cmpi sgt, %a, %b : i32
    lowering.yield %first : i1
  }
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %1 = lowering.slice %0 from [%c0, %c0] by [%c1, %c1] : tensor<2x900xi32> -> tensor<2x5xi32>
  return %1 : tensor<2x5xi32>
}
// EXAMPLE-END

// CHECK-LABEL: func @nan_is_last
// CHECK: lowering.order {{.*}} (tensor<2x900xi64>, index) -> tensor<2x900xi64>
func.func @nan_is_last(%x: tensor<2x900xf64>) -> tensor<2x900xf64> {
  %0 = lowering.sort %x along 1 : (tensor<2x900xf64>) -> tensor<2x900xf64> {
  ^bb0(%a: f64, %b: f64):
    %less = arith.cmpf olt, %a, %b : f64
    %number = arith.cmpf oeq, %a, %a : f64
    %nan = arith.cmpf une, %b, %b : f64
    %beats = arith.andi %number, %nan : i1
    %first = arith.ori %less, %beats : i1
    lowering.yield %first : i1
  }
  return %0 : tensor<2x900xf64>
}

// CHECK-LABEL: func @by_a_function_of_each
// CHECK: arith.muli
// CHECK: lowering.order
func.func @by_a_function_of_each(%x: tensor<2x900xi32>) -> tensor<2x900xi32> {
  %0 = lowering.sort %x along 1 : (tensor<2x900xi32>) -> tensor<2x900xi32> {
  ^bb0(%a: i32, %b: i32):
    %p = arith.muli %a, %a : i32
    %q = arith.muli %b, %b : i32
    %first = arith.cmpi ult, %p, %q : i32
    lowering.yield %first : i1
  }
  return %0 : tensor<2x900xi32>
}

// CHECK-LABEL: func @nan_has_no_place
// CHECK: lowering.argsort
func.func @nan_has_no_place(%x: tensor<2x900xf32>) -> tensor<2x900xf32> {
  %0 = lowering.sort %x along 1 : (tensor<2x900xf32>) -> tensor<2x900xf32> {
  ^bb0(%a: f32, %b: f32):
    %first = arith.cmpf olt, %a, %b : f32
    lowering.yield %first : i1
  }
  return %0 : tensor<2x900xf32>
}

// CHECK-LABEL: func @the_sides_differ
// CHECK: lowering.argsort
func.func @the_sides_differ(%x: tensor<2x900xi32>) -> tensor<2x900xi32> {
  %0 = lowering.sort %x along 1 : (tensor<2x900xi32>) -> tensor<2x900xi32> {
  ^bb0(%a: i32, %b: i32):
    %p = arith.muli %a, %a : i32
    %q = arith.addi %b, %b : i32
    %first = arith.cmpi slt, %p, %q : i32
    lowering.yield %first : i1
  }
  return %0 : tensor<2x900xi32>
}
