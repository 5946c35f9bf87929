// RUN: lowering-opt %s --lowering-lower-math | FileCheck %s

// CHECK-LABEL: func @polynomials
// CHECK-NOT: {{call|scf\.|math\.(exp|log|tanh|powf|atan2|cbrt)}}
// CHECK: return
func.func @polynomials(%x: vector<8xf32>, %y: vector<4xf64>) -> (vector<8xf32>, vector<4xf64>) {
  %0 = math.exp %x : vector<8xf32>
  %1 = math.log %0 : vector<8xf32>
  %2 = math.tanh %1 : vector<8xf32>
  %3 = math.powf %2, %x : vector<8xf32>
  %4 = math.expm1 %y : vector<4xf64>
  %5 = math.log1p %4 : vector<4xf64>
  %6 = math.atan2 %5, %y : vector<4xf64>
  %7 = math.cbrt %6 : vector<4xf64>
  return %3, %7 : vector<8xf32>, vector<4xf64>
}

// CHECK-LABEL: func @only_huge_angles_reach_the_library
// CHECK-NOT: call
// CHECK: } else {
// CHECK-NEXT: scf.for
// CHECK-NEXT: vector.extract
// CHECK-NEXT: call @sinf(
// CHECK-NOT: call
// CHECK: return
func.func @only_huge_angles_reach_the_library(%x: vector<8xf32>) -> vector<8xf32> {
  %0 = math.sin %x : vector<8xf32>
  return %0 : vector<8xf32>
}

// CHECK-LABEL: func @another_base_stays_in_f32
// CHECK-NOT: f64
// CHECK: return
func.func @another_base_stays_in_f32(%x: vector<8xf32>) -> vector<8xf32> {
  %ln2 = arith.constant dense<0.69314718055994529> : vector<8xf64>
  %0 = arith.extf %x : vector<8xf32> to vector<8xf64>
  %1 = math.log %0 : vector<8xf64>
  %2 = arith.divf %1, %ln2 : vector<8xf64>
  %3 = arith.truncf %2 : vector<8xf64> to vector<8xf32>
  return %3 : vector<8xf32>
}

// CHECK-LABEL: func @integers_divide_as_floats_unless_by_a_literal
func.func @integers_divide_as_floats_unless_by_a_literal(%x: vector<8xi32>, %y: vector<8xi32>) -> vector<8xi32> {
  %seven = arith.constant dense<7> : vector<8xi32>
  // CHECK: arith.divf {{.*}} vector<8xf64>
  %0 = arith.divsi %x, %y : vector<8xi32>
  // CHECK-NOT: arith.divsi
  // CHECK: arith.remsi
  %1 = arith.remsi %0, %seven : vector<8xi32>
  return %1 : vector<8xi32>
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

// The instruction takes subnormals for zero, so it rounds only beside one that does so too.
// CHECK-LABEL: func @rounding_alone
// CHECK-NOT: arith.truncf
func.func @rounding_alone(%x: vector<16xf32>) -> vector<16xbf16> {
  %0 = arith.truncf %x : vector<16xf32> to vector<16xbf16>
  return %0 : vector<16xbf16>
}

// CHECK-LABEL: func @rounding_of_products
// CHECK: arith.truncf
func.func @rounding_of_products(%sum: vector<16xf32>, %x: vector<32xbf16>) -> vector<16xbf16> {
  %0 = llvm.call_intrinsic "llvm.x86.avx512bf16.dpbf16ps.512"(%sum, %x, %x) : (vector<16xf32>, vector<32xbf16>, vector<32xbf16>) -> vector<16xf32>
  %1 = arith.truncf %0 : vector<16xf32> to vector<16xbf16>
  return %1 : vector<16xbf16>
}
