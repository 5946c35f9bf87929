// RUN: lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v4' --lowering-lower-permutes | FileCheck %s --check-prefixes=CHECK,AVX,AVX512
// RUN: lowering-opt %s --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' --lowering-lower-permutes | FileCheck %s --check-prefixes=CHECK,AVX,SINGLY
// RUN: lowering-opt %s --lowering-attach-target='triple=aarch64-linux-gnu' --lowering-lower-permutes | FileCheck %s --check-prefixes=CHECK,NEON,SINGLY

// EXAMPLE: --lowering-attach-target='triple=x86_64-linux-gnu chip=x86-64-v3' --lowering-lower-permutes
// CHECK-LABEL: func @four
// AVX: "llvm.x86.avx.vpermilvar.ps"(%arg0, %arg1)
// NEON: "llvm.aarch64.neon.tbl1"
func.func @four(%x: vector<4xf32>, %at: vector<4xi32>) -> vector<4xf32> {
  %0 = lowering.permute %x by %at : vector<4xf32>, vector<4xi32>
  return %0 : vector<4xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @sixteen
// AVX512: "llvm.x86.avx512.permvar.sf.512"(%arg0, %arg1)
// SINGLY: arith.andi %arg1
// SINGLY-COUNT-16: vector.extract %arg0[%
func.func @sixteen(%x: vector<16xf32>, %at: vector<16xi32>) -> vector<16xf32> {
  %0 = lowering.permute %x by %at : vector<16xf32>, vector<16xi32>
  return %0 : vector<16xf32>
}
