// RUN: lowering-opt %s --lowering-lower-quantization | FileCheck %s

// EXAMPLE: --lowering-lower-quantization
// CHECK-LABEL: func @decodes
// CHECK: linalg.generic {{.*}} attrs = {lowering.widens}
// CHECK: arith.uitofp
// CHECK: arith.mulf
func.func @decodes(%x: tensor<8xi8>, %scales: tensor<2xf32>) -> tensor<8xf32> {
  %y = lowering.decode u8 %x scale %scales : (tensor<8xi8>, tensor<2xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
// EXAMPLE-END

// The bounds are moved by the zero point, which comes after the rounding.
// CHECK-LABEL: func @quantizes
// CHECK: arith.constant -3.0
// CHECK: arith.constant 2.52{{0*}}e+02
// CHECK-COUNT-2: arith.addf
// CHECK: arith.trunci
func.func @quantizes(%x: tensor<8xf32>) -> tensor<8xi8> {
  %y = lowering.quantize %x to u8 {scale = 0.5, zero = 3, low = 0, high = 255} : (tensor<8xf32>) -> tensor<8xi8>
  return %y : tensor<8xi8>
}

// CHECK-LABEL: func @unpacks
// CHECK: arith.shrsi
// CHECK: lowering.reshape {{.*}} -> tensor<3x3xi8>
func.func @unpacks(%x: tensor<5xi8>) -> tensor<3x3xi8> {
  %y = lowering.unpack_nibbles %x : (tensor<5xi8>) -> tensor<3x3xi8>
  return %y : tensor<3x3xi8>
}

// CHECK-LABEL: func @keeps_a_factor
// CHECK-NEXT: lowering.decode
func.func @keeps_a_factor(%x: tensor<8xi8>) -> tensor<8xf32> {
  %y = lowering.decode s8 %x {factor} : (tensor<8xi8>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
