// RUN: split-file %s %t
// RUN: cd %t && lowering-opt model.mlir --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' \
// RUN:   --lowering-select-schedules=overrides=schedules.json | FileCheck %s

// A field that is given replaces the default. An entry for another target does not.
// CHECK: #lowering.rows<rows_per_task = 3, lanes = 8>
// CHECK: #lowering.rows<rows_per_task = 1024, lanes = 8>

//--- schedules.json
{"version": 1, "schedules": [
  {"structure": "a", "target": "x86_64 x86-64-v3 256-bit", "schedule": {"rows_per_task": 3}},
  {"structure": "b", "target": "aarch64 generic 128-bit", "schedule": {"rows_per_task": 5}}]}

//--- model.mlir
func.func @main(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = lowering.kernel "softmax" attributes {structure = "a"} : tensor<2x8xf32> {
    %y = lowering.softmax %x : (tensor<2x8xf32>) -> tensor<2x8xf32>
    lowering.yield %y : tensor<2x8xf32>
  }
  %1 = lowering.kernel "softmax" attributes {structure = "b"} : tensor<2x8xf32> {
    %y = lowering.softmax %0 {log} : (tensor<2x8xf32>) -> tensor<2x8xf32>
    lowering.yield %y : tensor<2x8xf32>
  }
  return %1 : tensor<2x8xf32>
}
