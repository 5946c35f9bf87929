// RUN: split-file %s %t
// RUN: cd %t && lowering-opt model.mlir --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' -o target.mlir
// RUN: cd %t && lowering-opt target.mlir --lowering-split-kernels | FileCheck %s --check-prefix=WHOLE
// RUN: cd %t && lowering-opt target.mlir --lowering-split-kernels=overrides=apart.json | FileCheck %s --check-prefix=APART
// RUN: cd %t && not lowering-opt target.mlir --lowering-split-kernels=overrides=illegal.json 2>&1 | FileCheck %s --check-prefix=ILLEGAL

// WHOLE: lowering.kernel "softmax" attributes {lowering.fusion = {fuse_epilogue = 1 : i64, fuse_inputs = 1 : i64}, structure = "a"}
// WHOLE-NOT: lowering.kernel

// APART: %[[INPUT:.*]] = lowering.kernel "inputs_2x8"
// APART: arith.negf
// APART: %[[ROOT:.*]] = lowering.kernel "softmax" attributes {lowering.fusion = {fuse_epilogue = 0 : i64, fuse_inputs = 0 : i64}, structure = "a"}
// APART-NEXT: lowering.softmax %[[INPUT]]
// APART-NEXT: lowering.yield
// APART: %[[LAST:.*]] = lowering.kernel "epilogue_2x8"
// APART: ins(%[[ROOT]] :
// APART: return %[[LAST]]

// ILLEGAL: the schedule for the kernel softmax is illegal: fuse_inputs must be 0 or 1

//--- apart.json
{"version": 1, "schedules": [
  {"structure": "a", "target": "x86_64 x86-64-v3 256-bit", "schedule": {"fuse_inputs": 0, "fuse_epilogue": 0}}]}

//--- illegal.json
{"version": 1, "schedules": [{"structure": "a", "target": "x86_64 x86-64-v3 256-bit", "schedule": {"fuse_inputs": 2}}]}

//--- model.mlir
// EXAMPLE: --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' --lowering-split-kernels
func.func @main(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = lowering.kernel "softmax" attributes {structure = "a"} : tensor<2x8xf32> {
    %empty = tensor.empty() : tensor<2x8xf32>
    %negated = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : tensor<2x8xf32>) outs(%empty : tensor<2x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      %minus = arith.negf %in : f32
      linalg.yield %minus : f32
    } -> tensor<2x8xf32>
    %y = lowering.softmax %negated : (tensor<2x8xf32>) -> tensor<2x8xf32>
    %squared = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%y : tensor<2x8xf32>) outs(%empty : tensor<2x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      %square = arith.mulf %in, %in : f32
      linalg.yield %square : f32
    } -> tensor<2x8xf32>
    lowering.yield %squared : tensor<2x8xf32>
  }
  return %0 : tensor<2x8xf32>
}
// EXAMPLE-END
