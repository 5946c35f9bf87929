// RUN: lowering-opt %s --lowering-outline-kernels | FileCheck %s --implicit-check-not=lowering.kernel

// EXAMPLE: --lowering-outline-kernels
func.func @main(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  // CHECK: %[[A:.*]] = lowering.call @[[SHARED:softmax_[0-9a-f]+]](%arg0)
  %0 = lowering.kernel "softmax" : tensor<2x8xf32> {
    %y = lowering.softmax %x : (tensor<2x8xf32>) -> tensor<2x8xf32>
    lowering.yield %y : tensor<2x8xf32>
  }
  // CHECK: %[[B:.*]] = lowering.call @[[SHARED]](%[[A]])
  %1 = lowering.kernel "softmax" : tensor<2x8xf32> {
    %y = lowering.softmax %0 : (tensor<2x8xf32>) -> tensor<2x8xf32>
    lowering.yield %y : tensor<2x8xf32>
  }
  // Another schedule makes another function.
  // CHECK: lowering.call @[[OTHER:softmax_[0-9a-f]+]](%[[B]])
  %2 = lowering.kernel "softmax" attributes {schedule = #lowering.rows<rows_per_task = 1, lanes = 8>} : tensor<2x8xf32> {
    %y = lowering.softmax %1 : (tensor<2x8xf32>) -> tensor<2x8xf32>
    lowering.yield %y : tensor<2x8xf32>
  }
  return %2 : tensor<2x8xf32>
}
// EXAMPLE-END

// CHECK: func private @[[SHARED]](
// CHECK: lowering.softmax %arg0
// CHECK: func private @[[OTHER]]({{.*}}lowering.schedule = #lowering.rows
// CHECK-NOT: func private
