# Each target's tile uses its dot instruction, none that saturates, and no stack.
# RUN: %python %s > %t
# DEFINE: %{target} =
# DEFINE: %{register} =
# DEFINE: %{bytes} =
# DEFINE: %{halves} = vfmadd
# DEFINE: %{check} = lowering-opt %t --lowering-graph-pipeline --lowering-schedule-pipeline='%{target}' \
# DEFINE:   --lowering-cpu-pipeline --lowering-llvm-pipeline | lowering-codegen --emit=asm -o %t.s && \
# DEFINE:   not grep -E 'vpmaddubsw|vpdp[a-z]*ds|__trunc|__extend' %t.s && \
# DEFINE:   %python %S/Inputs/inner_loops.py %{register} %{bytes} < %t.s | FileCheck %s --check-prefix=BYTES && \
# DEFINE:   %python %S/Inputs/inner_loops.py %{register} %{halves} < %t.s | FileCheck %s --check-prefix=HALVES

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v3
# REDEFINE: %{register} = ymm
# REDEFINE: %{bytes} = vpmaddwd
# RUN: %{check}

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=alderlake
# REDEFINE: %{bytes} = vpdpbusd
# RUN: %{check}

# Its bf16 instruction is slower than its FMAs.
# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=cooperlake
# REDEFINE: %{register} = zmm
# RUN: %{check}

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=znver4
# REDEFINE: %{halves} = vdpbf16ps
# RUN: %{check}

# REDEFINE: %{target} = triple=aarch64-linux-gnu chip=neoverse-n1
# REDEFINE: %{register} = 4s
# REDEFINE: %{bytes} = sdot
# REDEFINE: %{halves} = fmla
# RUN: %{check}

# REDEFINE: %{target} = triple=aarch64-linux-gnu chip=neoverse-v1
# REDEFINE: %{bytes} = smmla
# RUN: %{check}

import torch
import torch.ao.quantization.fx._decomposed
from torch.nn import functional

import lowering
from lowering.backends.native import NativeBackend
from lowering.codegen.handover import hand_over


def dequantize(x, zero):
    limits = torch.iinfo(x.dtype)
    op = torch.ops.quantized_decomposed.dequantize_per_tensor
    return op(x, 0.5, zero, limits.min, limits.max, x.dtype)


def model(x, w, image, filters, half):
    return (
        # BYTES: {{^}}matmul_120x256_{{.*}}: tile fmas={{[1-9][0-9]+}} narrow=0 stack=0
        dequantize(x, 3) @ dequantize(w, 0),
        # BYTES: {{^}}conv3x3_{{.*}}: tile fmas={{[1-9][0-9]+}} narrow=0 stack=0
        functional.conv2d(dequantize(image, 3), dequantize(filters, 0), stride=2, padding=1),
        # HALVES: {{^}}matmul_512x512_{{.*}}: tile fmas={{[1-9][0-9]+}} narrow=0 stack=0
        half @ half,
    )


args = (
    torch.zeros(120, 512, dtype=torch.uint8),
    torch.zeros(512, 256, dtype=torch.int8),
    torch.zeros(1, 64, 56, 56, dtype=torch.uint8),
    torch.zeros(128, 64, 3, 3, dtype=torch.int8),
    torch.zeros(512, 512, dtype=torch.bfloat16),
)
print(hand_over(lowering.export(model, args), NativeBackend()))
