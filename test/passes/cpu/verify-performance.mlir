// RUN: lowering-opt %s --split-input-file --verify-diagnostics --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' \
// RUN:   --lowering-select-schedules --lowering-pack-panels --lowering-select-schedules --lowering-outline-kernels \
// RUN:   --lowering-cpu-pipeline --lowering-verify-performance -o /dev/null

!matrix = tensor<256x256xf32>

// One kernel is slow, but too small to matter.
func.func @main(%x: !matrix, %few: tensor<4x8xf32>) -> (!matrix, tensor<4x8xf32>) {
  %0 = lowering.kernel "fast" : !matrix {
    %y = lowering.softmax %x : (!matrix) -> !matrix
    lowering.yield %y : !matrix
  }
  %1 = lowering.kernel "small" attributes {schedule = #lowering.rows<rows_per_task = 1, lanes = 1>} : tensor<4x8xf32> {
    %y = lowering.softmax %few : (tensor<4x8xf32>) -> tensor<4x8xf32>
    lowering.yield %y : tensor<4x8xf32>
  }
  return %0, %1 : !matrix, tensor<4x8xf32>
}

// -----

!matrix = tensor<256x256xf32>
#id = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
#transpose = {indexing_maps = [affine_map<(i, j) -> (j, i)>, #id], iterator_types = ["parallel", "parallel"]}

func.func @main(%x: !matrix) -> !matrix {
  // expected-error-re @+1 {{the kernel scalar_{{.*}} computes one element at a time}}
  %0 = lowering.kernel "scalar" attributes {schedule = #lowering.rows<rows_per_task = 1, lanes = 1>} : !matrix {
    %y = lowering.softmax %x : (!matrix) -> !matrix
    lowering.yield %y : !matrix
  }
  // expected-error-re @+1 {{the kernel strided_{{.*}} loads one element at a time}}
  %1 = lowering.kernel "strided" attributes {schedule = #lowering.loops<tile = [1, 0], lanes = 8, reduction_lanes = 1>} : !matrix {
    %empty = tensor.empty() : !matrix
    %y = linalg.generic #transpose ins(%0 : !matrix) outs(%empty : !matrix) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> !matrix
    lowering.yield %y : !matrix
  }
  // expected-error-re @+1 {{the kernel erf_{{.*}} calls libm for one element at a time}}
  %2 = lowering.kernel "erf" : !matrix {
    %empty = tensor.empty() : !matrix
    %y = linalg.generic #map ins(%1 : !matrix) outs(%empty : !matrix) {
    ^bb0(%in: f32, %out: f32):
      %erf = math.erf %in : f32
      linalg.yield %erf : f32
    } -> !matrix
    lowering.yield %y : !matrix
  }
  return %2 : !matrix
}

// -----

!matrix = tensor<256x256xf32>

// EXAMPLE: --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' --lowering-select-schedules --lowering-outline-kernels --lowering-cpu-pipeline --lowering-verify-performance
func.func @main(%x: !matrix) -> (!matrix, tensor<65536xf32>) {
  // expected-error @+2 {{main copies a whole tensor}}
  // expected-error-re @+1 {{the kernel same_{{.*}} only copies a tensor}}
  %0 = lowering.kernel "same" : tensor<65536xf32> {
    %y = lowering.reshape %x : (!matrix) -> tensor<65536xf32>
    lowering.yield %y : tensor<65536xf32>
  }
  return %x, %0 : !matrix, tensor<65536xf32>
}
// EXAMPLE-END

// -----

!matrix = tensor<256x256xf32>

func.func @main(%x: !matrix) -> !matrix {
  %0 = lowering.kernel "spills" attributes {schedule = #lowering.tiles<rows = 8, vectors = 4, lanes = 8, unroll = 1, tiles_per_task = 1>} : !matrix {
    // expected-error-re @+1 {{a loop of spills_{{.*}} carries 8192 bits, and the registers hold 4096}}
    %y = lowering.matmul %x, %x {batch_rank = 0} : (!matrix, !matrix) -> !matrix
    lowering.yield %y : !matrix
  }
  return %0 : !matrix
}

// -----

// expected-error @+1 {{the stack frame of large is above 32768 bytes}}
func.func private @large(%i: index, %j: index, %x: f32) -> f32 {
  %buffer = memref.alloca() : memref<10000xf32>
  memref.store %x, %buffer[%i] : memref<10000xf32>
  %y = memref.load %buffer[%j] : memref<10000xf32>
  return %y : f32
}
