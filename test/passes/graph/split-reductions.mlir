// RUN: lowering-opt %s --lowering-split-reductions | FileCheck %s

// EXAMPLE: --lowering-split-reductions --cse
// CHECK-LABEL: func @one_result
// CHECK: "reduction"]} ins(%{{.*}} : tensor<64x4096xf32>) outs(%{{.*}} : tensor<64xf32>)
// CHECK: linalg.fill ins(%arg1
// CHECK: "reduction"]} ins(%{{.*}} : tensor<64xf32>) outs(%{{.*}} : tensor<f32>)
func.func @one_result(%x: tensor<512x512xf32>, %init: f32) -> tensor<f32> {
  %empty = tensor.empty() : tensor<f32>
  %start = linalg.fill ins(%init : f32) outs(%empty : tensor<f32>) -> tensor<f32>
  %0 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> ()>],
      iterator_types = ["reduction", "reduction"]} ins(%x : tensor<512x512xf32>) outs(%start : tensor<f32>) {
  ^bb0(%term: f32, %total: f32):
    %next = arith.addf %total, %term : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  return %0 : tensor<f32>
}
// EXAMPLE-END

// CHECK-LABEL: func @ragged
// CHECK: arith.constant dense<0xFF800000>
// CHECK: lowering.pad
// CHECK: "reduction"]} ins(%{{.*}} : tensor<25x4096xf32>) outs(%{{.*}} : tensor<25xf32>)
func.func @ragged(%x: tensor<100000xf32>, %init: f32) -> tensor<f32> {
  %empty = tensor.empty() : tensor<f32>
  %start = linalg.fill ins(%init : f32) outs(%empty : tensor<f32>) -> tensor<f32>
  %0 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> ()>],
      iterator_types = ["reduction"]} ins(%x : tensor<100000xf32>) outs(%start : tensor<f32>) {
  ^bb0(%term: f32, %total: f32):
    %next = arith.maximumf %total, %term : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: func @long_columns
// CHECK: "reduction"]} ins(%{{.*}} : tensor<64x16x256xf32>) outs(%{{.*}} : tensor<64x256xf32>)
// CHECK: "reduction"]} ins(%{{.*}} : tensor<64x256xf32>) outs(%{{.*}} : tensor<256xf32>)
func.func @long_columns(%x: tensor<1024x256xf32>, %init: f32) -> tensor<256xf32> {
  %empty = tensor.empty() : tensor<256xf32>
  %start = linalg.fill ins(%init : f32) outs(%empty : tensor<256xf32>) -> tensor<256xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0)>],
      iterator_types = ["parallel", "reduction"]} ins(%x : tensor<1024x256xf32>) outs(%start : tensor<256xf32>) {
  ^bb0(%term: f32, %total: f32):
    %next = arith.addf %total, %term : f32
    linalg.yield %next : f32
  } -> tensor<256xf32>
  return %0 : tensor<256xf32>
}

// CHECK-LABEL: func @short_rows_merge
// CHECK: "reduction"]} ins(%{{.*}} : tensor<64x49xf32>) outs(%{{.*}} : tensor<64xf32>)
// CHECK-NOT: "reduction"]
func.func @short_rows_merge(%x: tensor<64x7x7xf32>, %init: f32) -> tensor<64xf32> {
  %empty = tensor.empty() : tensor<64xf32>
  %start = linalg.fill ins(%init : f32) outs(%empty : tensor<64xf32>) -> tensor<64xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0)>],
      iterator_types = ["parallel", "reduction", "reduction"]} ins(%x : tensor<64x7x7xf32>) outs(%start : tensor<64xf32>) {
  ^bb0(%term: f32, %total: f32):
    %next = arith.addf %total, %term : f32
    linalg.yield %next : f32
  } -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// CHECK-LABEL: func @many_results
// CHECK: "reduction"]} ins(%{{.*}} : tensor<64x4096xf32>) outs(%{{.*}} : tensor<64xf32>)
// CHECK-NOT: "reduction"]
func.func @many_results(%x: tensor<64x4096xf32>, %init: f32) -> tensor<64xf32> {
  %empty = tensor.empty() : tensor<64xf32>
  %start = linalg.fill ins(%init : f32) outs(%empty : tensor<64xf32>) -> tensor<64xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>],
      iterator_types = ["parallel", "reduction"]} ins(%x : tensor<64x4096xf32>) outs(%start : tensor<64xf32>) {
  ^bb0(%term: f32, %total: f32):
    %next = arith.addf %total, %term : f32
    linalg.yield %next : f32
  } -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// CHECK-LABEL: func @order_matters
// CHECK: "reduction"]} ins(%{{.*}} : tensor<100000xf32>) outs(%{{.*}} : tensor<f32>)
// CHECK-NOT: "reduction"]
func.func @order_matters(%x: tensor<100000xf32>, %init: f32) -> tensor<f32> {
  %empty = tensor.empty() : tensor<f32>
  %start = linalg.fill ins(%init : f32) outs(%empty : tensor<f32>) -> tensor<f32>
  %0 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> ()>],
      iterator_types = ["reduction"]} ins(%x : tensor<100000xf32>) outs(%start : tensor<f32>) {
  ^bb0(%term: f32, %total: f32):
    %next = arith.subf %total, %term : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: func @halves_round
// CHECK: "reduction"]} ins(%{{.*}} : tensor<100000xf16>) outs(%{{.*}} : tensor<f16>)
// CHECK-NOT: "reduction"]
func.func @halves_round(%x: tensor<100000xf16>, %init: f16) -> tensor<f16> {
  %empty = tensor.empty() : tensor<f16>
  %start = linalg.fill ins(%init : f16) outs(%empty : tensor<f16>) -> tensor<f16>
  %0 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> ()>],
      iterator_types = ["reduction"]} ins(%x : tensor<100000xf16>) outs(%start : tensor<f16>) {
  ^bb0(%term: f16, %total: f16):
    %next = arith.addf %total, %term : f16
    linalg.yield %next : f16
  } -> tensor<f16>
  return %0 : tensor<f16>
}
