// RUN: lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' | FileCheck %s --check-prefix=AVX2
// AVX2: chip = "x86-64-v3", features = "{{.*}}+avx2,{{.*}}", vector_bits = 256, registers = 16

// RUN: lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v4' | FileCheck %s --check-prefix=AVX512
// AVX512: vector_bits = 512, registers = 32

// RUN: lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v4 features=-avx512f' | FileCheck %s --check-prefix=OFF
// OFF: -avx512f", vector_bits = 256, registers = 16

// RUN: lowering-opt %s --lowering-attach-target='triple=aarch64-linux-gnu chip=neoverse-n1' | FileCheck %s --check-prefix=NEON
// NEON: +neon{{.*}} vector_bits = 128, registers = 32

// RUN: not lowering-opt %s --lowering-attach-target='triple=riscv64-linux-gnu' 2>&1 | FileCheck %s --check-prefix=TRIPLE
// TRIPLE: error: no code can be generated for 'riscv64-linux-gnu'

// RUN: not lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu chip=neoverse-n1' 2>&1 | FileCheck %s --check-prefix=CHIP
// CHIP: error: 'neoverse-n1' is not a chip of x86_64-linux-gnu

// RUN: not lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu features=avx2' 2>&1 | FileCheck %s --check-prefix=FEATURE
// FEATURE: error: 'avx2' is not + or - and a feature of

module {}

// RUN: lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_90 features=+tf32' | FileCheck %s --check-prefix=GPU
// GPU: chip = "sm_90", features = "+tf32", vector_bits = 128, registers = 255

// RUN: not lowering-opt %s --lowering-attach-target='triple=nvptx64-nvidia-cuda chip=sm_75' 2>&1 | FileCheck %s --check-prefix=OLD
// OLD: error: no code can be generated for the GPU 'sm_75': use sm_80 or a later one

// EXAMPLE: --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3'
module {}
// EXAMPLE-END
