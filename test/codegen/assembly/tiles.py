# RUN: %python %s > %t
# DEFINE: %{target} =
# DEFINE: %{register} =
# DEFINE: %{check} = lowering-opt %t --lowering-graph-pipeline --lowering-schedule-pipeline='%{target}' \
# DEFINE:   --lowering-cpu-pipeline --lowering-llvm-pipeline | lowering-codegen --emit=asm -o %t.s && \
# DEFINE:   not grep -wE '(exp|erf|tanh)f?' %t.s && \
# DEFINE:   %python %S/Inputs/inner_loops.py %{register} < %t.s | FileCheck %s \
# DEFINE:     --implicit-check-not='{{tile.*(narrow|stack)=[1-9]}}'

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v3
# REDEFINE: %{register} = ymm
# RUN: %{check}

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v4
# REDEFINE: %{register} = zmm
# RUN: %{check}

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=skylake-avx512
# REDEFINE: %{register} = zmm
# RUN: %{check}

# REDEFINE: %{target} = triple=aarch64-linux-gnu chip=neoverse-n1
# REDEFINE: %{register} = 4s
# RUN: %{check}

import torch
from torch.nn import functional

import lowering
from lowering.backends.native import NativeBackend
from lowering.codegen.handover import hand_over

weights = torch.zeros(64, 128, 3, 3)


def model(x, w, image, filters, heads):
    return (
        # It is deep enough to be summed in runs.
        # CHECK: {{^}}matmul_{{.*}}: tile fmas={{[1-9][0-9]+}} narrow=0 stack=0
        functional.gelu(x @ w),
        # One loop for the interior, and one for the edge.
        # CHECK-COUNT-2: {{^}}conv3x3_{{.*}}: tile fmas={{[1-9][0-9]+}} narrow=0 stack=0
        functional.conv2d(image, filters, padding=1).relu(),
        # One loop for the scores, and one for the values.
        # CHECK-COUNT-2: {{^}}attention_{{.*}}: tile fmas={{[1-9][0-9]+}} narrow=0 stack=0
        functional.scaled_dot_product_attention(heads, heads, heads),
        # A constant filter takes Winograd's method.
        # CHECK: {{^}}conv3x3_1x26x26x64_{{.*}}: tile fmas={{[1-9][0-9]+}} narrow=0 stack=0
        functional.conv2d(image, weights),
    )


shapes = [(128, 1536), (1536, 256), (1, 128, 28, 28), (64, 128, 3, 3), (1, 4, 128, 64)]
print(hand_over(lowering.export(model, [torch.zeros(shape) for shape in shapes]), NativeBackend()))
