// RUN: lowering-opt %s --lowering-hoist-quantization | FileCheck %s

#all = affine_map<(i) -> (i)>
#map = {indexing_maps = [#all, #all], iterator_types = ["parallel"]}

// EXAMPLE: --lowering-hoist-quantization
// CHECK-LABEL: func @concatenates
// CHECK-NEXT: %[[Y:.*]] = lowering.quantize %arg1
// CHECK-NEXT: lowering.concat %arg0, %[[Y]] {{.*}} -> tensor<8xi8>
func.func @concatenates(%bytes: tensor<4xi8>, %y: tensor<4xf32>) -> tensor<8xi8> {
  %scale = arith.constant dense<0.5> : tensor<1xf32>
  %x = lowering.decode u8 %bytes scale %scale : (tensor<4xi8>, tensor<1xf32>) -> tensor<4xf32>
  %both = lowering.concat %x, %y along 0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %q = lowering.quantize %both to u8 {scale = 0.5, zero = 0, low = 0, high = 255} : (tensor<8xf32>) -> tensor<8xi8>
  return %q : tensor<8xi8>
}
// EXAMPLE-END

// CHECK-LABEL: func @other_scale
// CHECK: lowering.decode
// CHECK: lowering.quantize
func.func @other_scale(%bytes: tensor<4xi8>) -> tensor<4xi8> {
  %scale = arith.constant dense<0.25> : tensor<1xf32>
  %x = lowering.decode u8 %bytes scale %scale : (tensor<4xi8>, tensor<1xf32>) -> tensor<4xf32>
  %q = lowering.quantize %x to u8 {scale = 0.5, zero = 0, low = 0, high = 255} : (tensor<4xf32>) -> tensor<4xi8>
  return %q : tensor<4xi8>
}

// CHECK-LABEL: func @clamps
// CHECK-NEXT: lowering.quantize %arg0 to s8 {high = 15 : i64, low = -128 : i64
func.func @clamps(%x: tensor<4xf32>) -> tensor<4xi8> {
  %empty = tensor.empty() : tensor<4xf32>
  %six = arith.constant 6.0 : f32
  %y = linalg.generic #map ins(%x : tensor<4xf32>) outs(%empty : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %least = arith.minimumf %in, %six : f32
    linalg.yield %least : f32
  } -> tensor<4xf32>
  %q = lowering.quantize %y to s8 {scale = 0.5, zero = 3, low = -128, high = 127} : (tensor<4xf32>) -> tensor<4xi8>
  return %q : tensor<4xi8>
}

// The floats are needed anyway.
// CHECK-LABEL: func @also_returned
// CHECK-NEXT: lowering.concat {{.*}} -> tensor<8xf32>
// CHECK-NEXT: lowering.quantize
func.func @also_returned(%x: tensor<4xf32>) -> (tensor<8xi8>, tensor<8xf32>) {
  %both = lowering.concat %x, %x along 0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %q = lowering.quantize %both to u8 {scale = 0.5, zero = 0, low = 0, high = 255} : (tensor<8xf32>) -> tensor<8xi8>
  return %q, %both : tensor<8xi8>, tensor<8xf32>
}
