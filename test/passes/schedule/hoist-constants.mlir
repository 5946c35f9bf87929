// RUN: lowering-opt %s --lowering-hoist-constants --split-input-file --verify-diagnostics | FileCheck %s

// EXAMPLE: --lowering-hoist-constants
// A weight that main reads as it is passes through, and an unused one is dropped.
// CHECK-LABEL: func @prepare
// CHECK-NEXT: %[[A:.*]] = lowering.call @step(%arg0)
// CHECK-NEXT: %[[B:.*]] = lowering.call @step(%[[A]])
// CHECK-NEXT: return %arg1, %[[B]] :
// CHECK-LABEL: func @main
// CHECK-NEXT: %[[Y:.*]] = lowering.call @step(%arg2)
// CHECK-NEXT: return %arg1, %arg0, %[[Y]] :
func.func @main(%w: tensor<2x8xf32> {lowering.constant}, %plain: tensor<2x8xf32> {lowering.constant},
                %unused: tensor<2x8xf32> {lowering.constant}, %x: tensor<2x8xf32>) -> (tensor<2x8xf32>, tensor<2x8xf32>, tensor<2x8xf32>) {
  %0 = lowering.call @step(%w) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %1 = lowering.call @step(%0) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = lowering.call @step(%x) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %1, %plain, %2 : tensor<2x8xf32>, tensor<2x8xf32>, tensor<2x8xf32>
}
func.func private @step(tensor<2x8xf32>) -> tensor<2x8xf32>
// EXAMPLE-END

// -----

// expected-error @+1 {{the module has no function @main}}
module {}
