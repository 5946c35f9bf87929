# A step of a tile in bfloat16 is four loads and four products of AMX, whose sums stay in registers.
# RUN: %python %s | lowering-opt --lowering-graph-pipeline \
# RUN:   --lowering-schedule-pipeline='triple=x86_64-linux-gnu chip=sapphirerapids' \
# RUN:   --lowering-cpu-pipeline --lowering-llvm-pipeline | lowering-codegen --emit=asm \
# RUN:   | grep -E '^(conv|matmul).*:|tile|tdp|_amx' | FileCheck %s

import torch
from torch.nn import functional

import lowering
from lowering.backends.native import NativeBackend
from lowering.codegen.handover import hand_over


def model(x, image, filters):
    return (
        # CHECK: {{^}}matmul_512x512_
        # CHECK: ldtilecfg
        # CHECK-COUNT-4: tilezero
        # CHECK-NEXT: tileloadd
        # CHECK-NEXT: tileloadd
        # CHECK-NEXT: tdpbf16ps
        # CHECK-NEXT: tileloadd
        # CHECK-NEXT: tdpbf16ps
        # CHECK-NEXT: tileloadd
        # CHECK-NEXT: tdpbf16ps
        # CHECK-NEXT: tdpbf16ps
        x @ x,
        # It is faster than Winograd's method in floats.
        # CHECK: {{^}}conv3x3_
        # CHECK-COUNT-4: tdpbf16ps
        functional.conv2d(image, filters, padding=1),
    )


# CHECK: .weak lowering_uses_amx
shapes = [(512, 512), (1, 64, 56, 56), (128, 64, 3, 3)]
args = tuple(torch.zeros(shape, dtype=torch.bfloat16) for shape in shapes)
print(hand_over(lowering.export(model, args), NativeBackend()))
