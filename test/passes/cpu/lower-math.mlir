// RUN: lowering-opt %s --lowering-lower-math | FileCheck %s

// CHECK-LABEL: func @polynomials
// CHECK-NOT: {{call|math\.(exp|erf|tanh)}}
// CHECK: return
func.func @polynomials(%x: vector<8xf32>) -> vector<8xf32> {
  %0 = math.exp %x : vector<8xf32>
  %1 = math.erf %0 : vector<8xf32>
  %2 = math.tanh %1 : vector<8xf32>
  return %2 : vector<8xf32>
}

// EXAMPLE: --lowering-lower-math
// CHECK-LABEL: func @library_and_instructions
func.func @library_and_instructions(%x: f32, %y: f64) -> (f32, f64) {
  // CHECK: call @sinf(
  %0 = math.sin %x : f32
  // CHECK: math.sqrt
  %1 = math.sqrt %0 : f32
  // CHECK: call @exp(
  %2 = math.exp %y : f64
  return %1, %2 : f32, f64
}
// EXAMPLE-END

// CHECK-LABEL: func @only_a_literal_bound_is_compared
func.func @only_a_literal_bound_is_compared(%x: f32, %y: f32) -> f32 {
  %zero = arith.constant 0.0 : f32
  // CHECK: %[[BELOW:.*]] = arith.cmpf olt, %arg0, %[[ZERO:.*]] : f32
  // CHECK: arith.select %[[BELOW]], %[[ZERO]], %arg0
  %0 = arith.maximumf %x, %zero : f32
  // CHECK: arith.minimumf
  %1 = arith.minimumf %0, %y : f32
  return %1 : f32
}
