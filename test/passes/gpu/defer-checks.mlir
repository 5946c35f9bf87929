// RUN: lowering-opt %s --lowering-defer-checks | FileCheck %s

// EXAMPLE: --lowering-defer-checks
// CHECK-LABEL: func @only_checked
// CHECK-NOT: memref.load
// CHECK: lowering.expect %arg0[%arg1], "out of range"
// CHECK-NOT: lowering.assert
func.func @only_checked(%flags: memref<?xi8>, %at: index) {
  %zero = arith.constant 0 : i8
  %flag = memref.load %flags[%at] : memref<?xi8>
  %holds = arith.cmpi ne, %flag, %zero : i8
  lowering.assert %holds, "out of range"
  return
}
// EXAMPLE-END

// The host waits for this one anyway.
// CHECK-LABEL: func @also_used
// CHECK: memref.load
// CHECK: lowering.assert
func.func @also_used(%flags: memref<?xi8>, %at: index) -> i1 {
  %zero = arith.constant 0 : i8
  %flag = memref.load %flags[%at] : memref<?xi8>
  %holds = arith.cmpi ne, %flag, %zero : i8
  lowering.assert %holds, "out of range"
  return %holds : i1
}
