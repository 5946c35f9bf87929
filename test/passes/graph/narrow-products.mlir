// RUN: lowering-opt %s --lowering-narrow-products | FileCheck %s
// RUN: lowering-opt %s --lowering-narrow-products=gpu | FileCheck %s --check-prefix=GPU

#id = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}

// GPU-LABEL: func @widened
// GPU-NEXT: %[[FLAT:.*]] = lowering.reshape %arg0 {{.*}} -> tensor<8x2xf16>
// GPU-NEXT: lowering.matmul %arg0, %[[FLAT]] {{.*}}lowering.half = f16} {{.*}} -> tensor<2x2xf32>
// CHECK-LABEL: func @widened
// CHECK-DAG: %[[LEFT:.*]] = lowering.decode f16 %arg0 {factor}
// CHECK-DAG: %[[RIGHT:.*]] = lowering.decode f16 %{{[0-9]+}} {factor} : (tensor<8x2xf16>)
// CHECK: lowering.matmul %[[LEFT]], %[[RIGHT]]
func.func @widened(%x: tensor<2x8xf16> {lowering.constant}) -> tensor<2x2xf32> {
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

// Narrowing would round the other factor.
// GPU-LABEL: func @mixed
// GPU: lowering.matmul {{.*}} {batch_rank = 0 : i64} : (tensor<2x8xf32>, tensor<8x2xf32>)
// CHECK-LABEL: func @mixed
// CHECK-NOT: lowering.decode
func.func @mixed(%x: tensor<2x8xf16>, %w: tensor<8x2xf32> {lowering.constant}) -> tensor<2x2xf32> {
  %empty = tensor.empty() : tensor<2x8xf32>
  %wide = linalg.generic #map ins(%x : tensor<2x8xf16>) outs(%empty : tensor<2x8xf32>) {
  ^bb0(%in: f16, %out: f32):
    %value = arith.extf %in : f16 to f32
    linalg.yield %value : f32
  } -> tensor<2x8xf32>
  %y = lowering.matmul %wide, %w {batch_rank = 0} : (tensor<2x8xf32>, tensor<8x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// EXAMPLE: --lowering-narrow-products
// CHECK-LABEL: func @quantized
// CHECK: %[[LEFT:.*]] = lowering.decode u8 %arg0 zero %{{.*}} {factor}
// CHECK: %[[RIGHT:.*]] = lowering.decode s8 %arg1 {factor}
// CHECK: lowering.matmul %[[LEFT]], %[[RIGHT]] {{.*}} -> tensor<2x4xi32>
// CHECK: arith.sitofp
// CHECK: arith.mulf
func.func @quantized(%x: tensor<2x8xi8>, %w: tensor<8x4xi8> {lowering.constant}, %scales: tensor<1x4xf32> {lowering.constant}) -> tensor<2x4xf32> {
  %zero = arith.constant dense<3> : tensor<1x1xi16>
  %left = lowering.decode u8 %x zero %zero : (tensor<2x8xi8>, tensor<1x1xi16>) -> tensor<2x8xf32>
  %right = lowering.decode s8 %w scale %scales : (tensor<8x4xi8>, tensor<1x4xf32>) -> tensor<8x4xf32>
  %y = lowering.matmul %left, %right {batch_rank = 0} : (tensor<2x8xf32>, tensor<8x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
// EXAMPLE-END

// A scale for each group cannot leave the sum.
// CHECK-LABEL: func @groups
// CHECK: %[[RIGHT:.*]] = lowering.decode s4 %{{.*}} scale %arg2 {factor}
// CHECK: %[[Y:.*]] = lowering.matmul %arg0, %[[RIGHT]]
// CHECK-NEXT: return %[[Y]]
func.func @groups(%x: tensor<2x16xf32>, %w: tensor<32xi8> {lowering.constant}, %scales: tensor<2x4xf32> {lowering.constant}) -> tensor<2x4xf32> {
  %bytes = lowering.unpack_nibbles %w : (tensor<32xi8>) -> tensor<16x4xi8>
  %right = lowering.decode s8 %bytes scale %scales : (tensor<16x4xi8>, tensor<2x4xf32>) -> tensor<16x4xf32>
  %y = lowering.matmul %x, %right {batch_rank = 0} : (tensor<2x16xf32>, tensor<16x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: func @short_groups
// CHECK-NOT: factor
func.func @short_groups(%x: tensor<2x8xf32>, %w: tensor<8x4xi8> {lowering.constant}, %scales: tensor<2x4xf32> {lowering.constant}) -> tensor<2x4xf32> {
  %right = lowering.decode s8 %w scale %scales : (tensor<8x4xi8>, tensor<2x4xf32>) -> tensor<8x4xf32>
  %y = lowering.matmul %x, %right {batch_rank = 0} : (tensor<2x8xf32>, tensor<8x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// Only one literal for all rows may join the columns' scales.
// CHECK-LABEL: func @literal_rows
// CHECK: %[[ROWS:.*]] = arith.constant dense<
// CHECK: ins(%{{.*}}, %[[ROWS]] : tensor<2x4xf32>, tensor<2x1xf32>)
func.func @literal_rows(%x: tensor<2x8xi8>, %w: tensor<8x4xi8> {lowering.constant}, %scales: tensor<1x4xf32> {lowering.constant}) -> tensor<2x4xf32> {
  %rows = arith.constant dense<[[1.0], [2.0]]> : tensor<2x1xf32>
  %left = lowering.decode u8 %x scale %rows : (tensor<2x8xi8>, tensor<2x1xf32>) -> tensor<2x8xf32>
  %right = lowering.decode s8 %w scale %scales : (tensor<8x4xi8>, tensor<1x4xf32>) -> tensor<8x4xf32>
  %y = lowering.matmul %left, %right {batch_rank = 0} : (tensor<2x8xf32>, tensor<8x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// Few rows read a matrix that changes where it is, and widen it in their loops.
// CHECK-LABEL: func @read_in_place
// CHECK-NOT: lowering.decode
func.func @read_in_place(%x: tensor<2x8xf32>, %w: tensor<8x2xf16>) -> tensor<2x2xf32> {
  %empty = tensor.empty() : tensor<8x2xf32>
  %wide = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%w : tensor<8x2xf16>) outs(%empty : tensor<8x2xf32>) {
  ^bb0(%element: f16, %unused: f32):
    %0 = arith.extf %element : f16 to f32
    linalg.yield %0 : f32
  } -> tensor<8x2xf32>
  %y = lowering.matmul %x, %wide {batch_rank = 0} : (tensor<2x8xf32>, tensor<8x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
