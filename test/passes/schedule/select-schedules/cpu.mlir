// RUN: lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' --lowering-select-schedules | FileCheck %s -DLANES=8 -DFOUR=32
// RUN: lowering-opt %s --lowering-attach-target='triple=aarch64-linux-gnu' --lowering-select-schedules | FileCheck %s -DLANES=4 -DFOUR=16
// RUN: not lowering-opt %s --lowering-select-schedules 2>&1 | FileCheck %s --check-prefix=ERROR
// ERROR: error: the module has no target: run lowering-attach-target first

#id = affine_map<(i, j) -> (i, j)>
#row_sums = {indexing_maps = [#id, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
#column_sums = {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}

// EXAMPLE: --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' --lowering-select-schedules
// CHECK-LABEL: func @one_row
// CHECK: #lowering.tiles<rows = 1, vectors = {{[0-9]+}}, lanes = [[LANES]],
func.func @one_row(%x: tensor<1x64xf32>, %w: tensor<64x64xf32> {lowering.constant}) -> tensor<1x64xf32> {
  %0 = lowering.kernel "matmul" : tensor<1x64xf32> {
    %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<1x64xf32>, tensor<64x64xf32>) -> tensor<1x64xf32>
    lowering.yield %y : tensor<1x64xf32>
  }
  return %0 : tensor<1x64xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @given_schedule_stays
// CHECK: #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1>
func.func @given_schedule_stays(%x: tensor<48x64xf32>, %w: tensor<64x64xf32>) -> tensor<48x64xf32> {
  %0 = lowering.kernel "matmul" attributes {schedule = #lowering.tiles<rows = 2, vectors = 2, lanes = 8, unroll = 1, tiles_per_task = 1>} : tensor<48x64xf32> {
    %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<48x64xf32>, tensor<64x64xf32>) -> tensor<48x64xf32>
    lowering.yield %y : tensor<48x64xf32>
  }
  return %0 : tensor<48x64xf32>
}

// CHECK-LABEL: func @softmax
// CHECK: #lowering.rows<{{.*}} lanes = [[LANES]]>
func.func @softmax(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = lowering.kernel "softmax" : tensor<2x8xf32> {
    %y = lowering.softmax %x : (tensor<2x8xf32>) -> tensor<2x8xf32>
    lowering.yield %y : tensor<2x8xf32>
  }
  return %0 : tensor<2x8xf32>
}

// CHECK-LABEL: func @lanes_run_along_a_summed_row
// CHECK: #lowering.loops<{{.*}} lanes = 1, reduction_lanes = [[FOUR]]>
func.func @lanes_run_along_a_summed_row(%x: tensor<64x64xf32>) -> tensor<64xf32> {
  %0 = lowering.kernel "sum" : tensor<64xf32> {
    %zero = arith.constant 0.0 : f32
    %empty = tensor.empty() : tensor<64xf32>
    %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<64xf32>) -> tensor<64xf32>
    %y = linalg.generic #row_sums ins(%x : tensor<64x64xf32>) outs(%zeros : tensor<64xf32>) {
    ^bb0(%in: f32, %total: f32):
      %r = arith.addf %total, %in : f32
      linalg.yield %r : f32
    } -> tensor<64xf32>
    lowering.yield %y : tensor<64xf32>
  }
  return %0 : tensor<64xf32>
}

// CHECK-LABEL: func @lanes_run_across_summed_columns
// CHECK: #lowering.loops<{{.*}} lanes = [[FOUR]], reduction_lanes = 1>
func.func @lanes_run_across_summed_columns(%x: tensor<64x64xf32>) -> tensor<64xf32> {
  %0 = lowering.kernel "sum" : tensor<64xf32> {
    %zero = arith.constant 0.0 : f32
    %empty = tensor.empty() : tensor<64xf32>
    %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<64xf32>) -> tensor<64xf32>
    %y = linalg.generic #column_sums ins(%x : tensor<64x64xf32>) outs(%zeros : tensor<64xf32>) {
    ^bb0(%in: f32, %total: f32):
      %r = arith.addf %total, %in : f32
      linalg.yield %r : f32
    } -> tensor<64xf32>
    lowering.yield %y : tensor<64xf32>
  }
  return %0 : tensor<64xf32>
}
