// RUN: lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' --lowering-select-schedules \
// RUN:   --lowering-report-declines --verify-diagnostics -o /dev/null
// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80' --lowering-select-schedules \
// RUN:   --lowering-report-declines --verify-diagnostics -o /dev/null

#transpose = {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}

func.func @taken(%x: tensor<64x64xf32>) {
  %0 = lowering.kernel "transpose" : tensor<64x64xf32> {
    %empty = tensor.empty() : tensor<64x64xf32>
    %y = linalg.generic #transpose ins(%x : tensor<64x64xf32>) outs(%empty : tensor<64x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<64x64xf32>
    lowering.yield %y : tensor<64x64xf32>
  }
  return
}

func.func @booleans(%x: tensor<64x64xi1>) {
  %0 = lowering.kernel "transpose" : tensor<64x64xi1> {
    %empty = tensor.empty() : tensor<64x64xi1>
    // expected-remark @+1 {{transpose: the transposing kernel computes in float32, and this is bool}}
    %y = linalg.generic #transpose ins(%x : tensor<64x64xi1>) outs(%empty : tensor<64x64xi1>) {
    ^bb0(%in: i1, %out: i1):
      linalg.yield %in : i1
    } -> tensor<64x64xi1>
    lowering.yield %y : tensor<64x64xi1>
  }
  return
}

// This one runs only once.
func.func @weight(%x: tensor<64x64xi1> {lowering.constant}) {
  %0 = lowering.kernel "transpose" : tensor<64x64xi1> {
    %empty = tensor.empty() : tensor<64x64xi1>
    %y = linalg.generic #transpose ins(%x : tensor<64x64xi1>) outs(%empty : tensor<64x64xi1>) {
    ^bb0(%in: i1, %out: i1):
      linalg.yield %in : i1
    } -> tensor<64x64xi1>
    lowering.yield %y : tensor<64x64xi1>
  }
  return
}
