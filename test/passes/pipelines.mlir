// RUN: lowering-opt %s --lowering-graph-pipeline | tee %t.graph | FileCheck %s --check-prefix=GRAPH
// GRAPH: lowering.kernel "matmul_2x8"

// RUN: lowering-opt %t.graph --lowering-schedule-pipeline='triple=x86_64-linux-gnu chip=x86-64-v3' | tee %t.schedule | FileCheck %s --check-prefix=SCHEDULE
// SCHEDULE: func @prepare
// SCHEDULE-NEXT: lowering.call @pack_
// SCHEDULE: func @main
// SCHEDULE-NEXT: lowering.call @matmul_2x8

// RUN: lowering-opt %t.schedule --lowering-cpu-pipeline | tee %t.cpu | FileCheck %s --check-prefix=CPU --implicit-check-not='tensor<'
// CPU: vector.fma {{.*}} : vector<8xf32>

// RUN: lowering-opt %t.cpu --lowering-llvm-pipeline | lowering-codegen --emit=llvm | FileCheck %s --check-prefix=LLVM
// LLVM: define {{.*}} @lowering_prepare(
// LLVM: define {{.*}} @lowering_main(

// RUN: lowering-opt %s --lowering-graph-pipeline=gpu=true --lowering-schedule-pipeline='triple=nvptx64-nvidia-cuda chip=sm_90' \
// RUN:   --lowering-gpu-pipeline --lowering-llvm-pipeline | lowering-codegen --emit=asm | FileCheck %s --check-prefix=PTX
// PTX: .target sm_90
// PTX: .entry matmul_2x8
// PTX: bar.sync 0
// PTX: ld.shared.v4
// PTX: fma.rn.f32

func.func @main(%w: tensor<8x4xf32> {lowering.constant}, %x: tensor<2x4xf32>) -> tensor<2x8xf32> {
  %0 = lowering.dot %x, %w {lhs_batch = array<i64>, rhs_batch = array<i64>, lhs_contracted = array<i64: 1>, rhs_contracted = array<i64: 1>}
      : (tensor<2x4xf32>, tensor<8x4xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}
