// RUN: lowering-opt %s --lowering-split-deep-products | FileCheck %s

// EXAMPLE: --lowering-split-deep-products --canonicalize
// CHECK-LABEL: func @deep
// CHECK: %[[PARTS:.*]] = lowering.matmul {{.*}} (tensor<10x8x2048xf32>, tensor<10x2048x6xf32>) -> tensor<10x8x6xf32>
// CHECK: "reduction"]} ins(%[[PARTS]]
func.func @deep(%a: tensor<8x20000xf32>, %b: tensor<20000x6xf32>) -> tensor<8x6xf32> {
  %0 = lowering.matmul %a, %b {batch_rank = 0} : (tensor<8x20000xf32>, tensor<20000x6xf32>) -> tensor<8x6xf32>
  return %0 : tensor<8x6xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @shallow
// CHECK-NEXT: lowering.matmul %arg0, %arg1
func.func @shallow(%a: tensor<8x8000xf32>, %b: tensor<8000x6xf32>) -> tensor<8x6xf32> {
  %0 = lowering.matmul %a, %b {batch_rank = 0} : (tensor<8x8000xf32>, tensor<8000x6xf32>) -> tensor<8x6xf32>
  return %0 : tensor<8x6xf32>
}

// CHECK-LABEL: func @few_rows
// CHECK-NEXT: lowering.matmul %arg0, %arg1
func.func @few_rows(%a: tensor<2x20000xf32>, %b: tensor<20000x6xf32>) -> tensor<2x6xf32> {
  %0 = lowering.matmul %a, %b {batch_rank = 0} : (tensor<2x20000xf32>, tensor<20000x6xf32>) -> tensor<2x6xf32>
  return %0 : tensor<2x6xf32>
}
