// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80' --lowering-select-schedules | FileCheck %s --implicit-check-not=tensor_cores
// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_80 features=+tf32' --lowering-select-schedules | FileCheck %s --check-prefix=TF32
// TF32-COUNT-3: tensor_cores = 1

// CHECK-LABEL: func @large
// CHECK: #lowering.blocks<rows = 128, columns = 128, depth = 16, warps_down = 4, warps_across = 2>
func.func @large(%x: tensor<4096x4096xf32>, %w: tensor<4096x4096xf32>) -> tensor<4096x4096xf32> {
  %0 = lowering.kernel "large" : tensor<4096x4096xf32> {
    %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<4096x4096xf32>, tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
    lowering.yield %y : tensor<4096x4096xf32>
  }
  return %0 : tensor<4096x4096xf32>
}

// CHECK-LABEL: func @shallow
// CHECK: #lowering.blocks<rows = 128, columns = 64,
func.func @shallow(%x: tensor<4096x16xf32>, %w: tensor<16x4096xf32>) -> tensor<4096x4096xf32> {
  %0 = lowering.kernel "shallow" : tensor<4096x4096xf32> {
    %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<4096x16xf32>, tensor<16x4096xf32>) -> tensor<4096x4096xf32>
    lowering.yield %y : tensor<4096x4096xf32>
  }
  return %0 : tensor<4096x4096xf32>
}

// Its few tiles would leave most multiprocessors idle.
// CHECK-LABEL: func @small_and_deep
// CHECK: #lowering.blocks<{{.*}} splits = {{[0-9]+}}>
func.func @small_and_deep(%x: tensor<49x4096xf32>, %w: tensor<4096x512xf32>) -> tensor<49x512xf32> {
  %0 = lowering.kernel "small_and_deep" : tensor<49x512xf32> {
    %y = lowering.matmul %x, %w {batch_rank = 0} : (tensor<49x4096xf32>, tensor<4096x512xf32>) -> tensor<49x512xf32>
    lowering.yield %y : tensor<49x512xf32>
  }
  return %0 : tensor<49x512xf32>
}

// CHECK-LABEL: func @softmax
// CHECK: #lowering.threads<threads = 128, lanes = 4, team = 32>
func.func @softmax(%x: tensor<64x128xf32>) -> tensor<64x128xf32> {
  %0 = lowering.kernel "softmax" : tensor<64x128xf32> {
    %y = lowering.softmax %x : (tensor<64x128xf32>) -> tensor<64x128xf32>
    lowering.yield %y : tensor<64x128xf32>
  }
  return %0 : tensor<64x128xf32>
}
