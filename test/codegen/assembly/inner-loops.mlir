// The helper of the other tests must notice a spill and a narrow FMA.
// RUN: split-file %s %t
// RUN: %python %S/Inputs/inner_loops.py ymm < %t/x86.s | FileCheck %s
// RUN: %python %S/Inputs/inner_loops.py 4s < %t/neon.s | FileCheck %s
// CHECK: kernel: tile fmas=1 narrow=1 stack=1

//--- x86.s
kernel:
.LBB0_1:
  vfmadd231ps 32(%rsp), %ymm1, %ymm2
  vfmadd231ps %xmm0, %xmm1, %xmm3
  jne .LBB0_1

//--- neon.s
kernel:
.LBB0_1:
  ldr q0, [sp, #16]
  fmla v2.4s, v0.4s, v1.s[0]
  fmadd s3, s0, s1, s3
  b.ne .LBB0_1
