// RUN: lowering-opt %s --lowering-graph-pipeline --lowering-schedule-pipeline -o %t
// RUN: FileCheck %s --check-prefix=SCHEDULED < %t
// RUN: lowering-opt %t --lowering-cpu-pipeline --lowering-llvm-pipeline | FileCheck %s

// SCHEDULED-LABEL: func.func @main
// SCHEDULED: lowering.call @external.acme(%arg0)
// SCHEDULED: lowering.call @external.acme_0(
// SCHEDULED-NOT: lowering.call
// SCHEDULED: func.func private @external.acme({{.*}}lowering.symbol = "acme"

// Both uses share one symbol, and each has a status of its own.
// CHECK: checks = ["first", "second"]
// CHECK-LABEL: llvm.func @lowering_main
// CHECK-COUNT-2: llvm.call @acme(
// CHECK: llvm.func hidden @acme(!llvm.ptr, !llvm.ptr) -> i32
// CHECK-NOT: llvm.func
func.func @main(%x: tensor<4xf32>) -> tensor<2xi8> {
  %0 = lowering.external "acme"(%x) else "first" : (tensor<4xf32>) -> tensor<3xf32>
  %three = arith.constant 3 : index
  %1 = lowering.external "acme"(%three, %0) else "second" : (index, tensor<3xf32>) -> tensor<2xi8>
  %2 = lowering.external "unused"(%x) else "never" : (tensor<4xf32>) -> tensor<3xf32>
  return %1 : tensor<2xi8>
}
