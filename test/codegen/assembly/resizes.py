# On each target, resizes are vector loops, and bytes meet their weights as 16-bit integers.
# RUN: %python %s > %t
# DEFINE: %{target} =
# DEFINE: %{product} =
# DEFINE: %{check} = lowering-opt %t --lowering-graph-pipeline --lowering-schedule-pipeline='%{target}' \
# DEFINE:   --lowering-cpu-pipeline --lowering-verify-performance --lowering-llvm-pipeline \
# DEFINE:   | lowering-codegen --emit=asm | grep -E '%{product}' > /dev/null

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v3
# REDEFINE: %{product} = vpmaddwd.*ymm
# RUN: %{check}

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v4
# REDEFINE: %{product} = vpmaddwd.*zmm
# RUN: %{check}

# REDEFINE: %{target} = triple=aarch64-linux-gnu chip=neoverse-n1
# REDEFINE: %{product} = smlal
# RUN: %{check}

import torch
from torch.nn import functional

import lowering
from lowering.backends.native import NativeBackend
from lowering.codegen.handover import hand_over


def model(photo, planes):
    return (
        functional.interpolate(photo.permute(0, 3, 1, 2), (64, 64), mode="bicubic", antialias=True),
        functional.interpolate(planes, (64, 64), mode="bilinear"),
    )


example = torch.zeros(1, 128, 320, 3, dtype=torch.uint8), torch.zeros(1, 16, 128, 1280)
print(hand_over(lowering.export(model, example), NativeBackend()))
