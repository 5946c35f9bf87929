// RUN: lowering-opt %s --lowering-emulate-small-floats | FileCheck %s --implicit-check-not=f8E

#all = affine_map<(i) -> (i)>

// EXAMPLE: --lowering-emulate-small-floats
// CHECK-LABEL: func @adds(%{{.*}}: tensor<4xi16>) -> tensor<4xi16>
func.func @adds(%x: tensor<4xbf16>) -> tensor<4xbf16> {
  // CHECK: arith.constant dense<16256> : tensor<4xi16>
  %ones = arith.constant dense<1.0> : tensor<4xbf16>
  %empty = tensor.empty() : tensor<4xbf16>
  %sum = linalg.generic {indexing_maps = [#all, #all, #all], iterator_types = ["parallel"]}
      ins(%x, %ones : tensor<4xbf16>, tensor<4xbf16>) outs(%empty : tensor<4xbf16>) {
  ^bb0(%a: bf16, %b: bf16, %out: bf16):
    // CHECK: %[[A:.*]] = arith.extf {{.*}} : bf16 to f32
    // CHECK: %[[B:.*]] = arith.extf {{.*}} : bf16 to f32
    // CHECK: arith.addf %[[A]], %[[B]] : f32
    // CHECK: arith.truncf {{.*}} : f32 to bf16
    // CHECK: %[[ROUNDED:.*]] = arith.bitcast {{.*}} : bf16 to i16
    // CHECK: linalg.yield %[[ROUNDED]]
    %y = arith.addf %a, %b : bf16
    linalg.yield %y : bf16
  } -> tensor<4xbf16>
  return %sum : tensor<4xbf16>
}
// EXAMPLE-END

// CHECK-LABEL: func @widens_a_byte(%{{.*}}: i8) -> f32
// CHECK: arith.shli {{.*}} : i16
// CHECK: arith.extf {{.*}} : f16 to f32
func.func @widens_a_byte(%a: f8E5M2) -> f32 {
  %y = arith.extf %a : f8E5M2 to f32
  return %y : f32
}

// Choosing between two values converts neither.
// CHECK-LABEL: func @selects
// CHECK-NEXT: arith.select {{.*}} : i16
// CHECK-NEXT: return
func.func @selects(%which: i1, %a: f16, %b: f16) -> f16 {
  %y = arith.select %which, %a, %b : f16
  return %y : f16
}

// CHECK-LABEL: func @leaves_wider_floats
// CHECK-NEXT: arith.truncf {{.*}} : f64 to f32
// CHECK-NEXT: return
func.func @leaves_wider_floats(%a: f64) -> f32 {
  %y = arith.truncf %a : f64 to f32
  return %y : f32
}
