// RUN: lowering-opt %s --lowering-narrow-products | FileCheck %s

#id = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}

// EXAMPLE: --lowering-narrow-products
// CHECK-LABEL: func @widened
// CHECK-NEXT: %[[FLAT:.*]] = lowering.reshape %arg0 {{.*}} -> tensor<8x2xf16>
// CHECK-NEXT: lowering.matmul %arg0, %[[FLAT]] {{.*}}lowering.half = f16} {{.*}} -> tensor<2x2xf32>
func.func @widened(%x: tensor<2x8xf16>) -> tensor<2x2xf32> {
  %empty = tensor.empty() : tensor<2x8xf32>
  %wide = linalg.generic #map ins(%x : tensor<2x8xf16>) outs(%empty : tensor<2x8xf32>) {
  ^bb0(%in: f16, %out: f32):
    %value = arith.extf %in : f16 to f32
    linalg.yield %value : f32
  } -> tensor<2x8xf32>
  %other = lowering.reshape %wide : (tensor<2x8xf32>) -> tensor<8x2xf32>
  %y = lowering.matmul %wide, %other {batch_rank = 0} : (tensor<2x8xf32>, tensor<8x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
// EXAMPLE-END

// Narrowing would round the other factor.
// CHECK-LABEL: func @mixed
// CHECK: lowering.matmul {{.*}} {batch_rank = 0 : i64} : (tensor<2x8xf32>, tensor<8x2xf32>)
func.func @mixed(%x: tensor<2x8xf16>, %w: tensor<8x2xf32>) -> tensor<2x2xf32> {
  %empty = tensor.empty() : tensor<2x8xf32>
  %wide = linalg.generic #map ins(%x : tensor<2x8xf16>) outs(%empty : tensor<2x8xf32>) {
  ^bb0(%in: f16, %out: f32):
    %value = arith.extf %in : f16 to f32
    linalg.yield %value : f32
  } -> tensor<2x8xf32>
  %y = lowering.matmul %wide, %w {batch_rank = 0} : (tensor<2x8xf32>, tensor<8x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
