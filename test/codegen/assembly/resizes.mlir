// On each target, a resize of bytes is vector loops that multiply 16-bit integers.
// DEFINE: %{target} =
// DEFINE: %{product} =
// DEFINE: %{check} = lowering-opt %s --lowering-graph-pipeline --lowering-schedule-pipeline='%{target}' \
// DEFINE:   --lowering-cpu-pipeline --lowering-verify-performance --lowering-llvm-pipeline \
// DEFINE:   | lowering-codegen --emit=asm | grep -E '%{product}' > /dev/null

// REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v3
// REDEFINE: %{product} = vpmaddwd.*ymm
// RUN: %{check}

// REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v4
// REDEFINE: %{product} = vpmaddwd.*zmm
// RUN: %{check}

// REDEFINE: %{target} = triple=aarch64-linux-gnu chip=neoverse-n1
// REDEFINE: %{product} = smlal
// RUN: %{check}

func.func @main(%x: tensor<3x64x320xi8>) -> tensor<3x32x64xi8> {
  %0 = lowering.resize cubic %x {antialias, axes = array<i64: 1, 2>, scales = array<f64: 0.0, 0.0>} : (tensor<3x64x320xi8>) -> tensor<3x32x64xi8>
  return %0 : tensor<3x32x64xi8>
}
