# RUN: %python %s > %t
# RUN: lowering-opt %t --split-input-file --lowering-graph-pipeline --lowering-schedule-pipeline='triple=x86_64-linux-gnu chip=x86-64-v3' \
# RUN:   --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s
# RUN: lowering-opt %t --split-input-file --lowering-graph-pipeline --lowering-schedule-pipeline='triple=x86_64-linux-gnu chip=x86-64-v3' \
# RUN:   --lowering-cpu-pipeline | FileCheck %s --check-prefix=MEMORY

import torch
from torch import nn
from torch.nn import functional

import lowering
from lowering.backends.native import NativeBackend
from lowering.codegen.handover import hand_over

modules = []


def add(model, *args, **options):
    modules.append(hand_over(lowering.export(model, args, **options), NativeBackend()))


def block(inputs, outputs):
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, _ = block(16, 16)

    def forward(self, x):
        # The scale and the shift are computed once. The two maps change the layout.
        # CHECK-LABEL: func @prepare
        # CHECK-COUNT-2: lowering.call @map_16_
        # CHECK-NEXT: lowering.call @pack_{{.*}}(%arg0)
        # CHECK-LABEL: func @main
        # CHECK-NEXT: call @map_1x8x8x16_
        # CHECK-NEXT: call @conv3x3_{{.*}} loc(fused["conv2d"("conv"("{{.*}}kernels.py":[[@LINE+3]]:0)){{.*}}"relu"
        # CHECK-NEXT: call @map_1x16x8x8_
        # CHECK-NEXT: return
        return functional.relu(self.norm(self.conv(x)) + x)


add(Residual().eval(), torch.zeros(1, 16, 8, 8))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = block(3, 16), block(16, 32), block(48, 16)

    def forward(self, x):
        skip = self.down(x)
        low = self.middle(functional.max_pool2d(skip, 2))
        high = functional.interpolate(low, scale_factor=2.0, mode="bilinear")
        return self.up(torch.cat([skip, high], 1))


# The layout changes only at the two ends.
# CHECK-LABEL: func @main
# CHECK-NEXT: call @map_1x16x16x3_
# CHECK-NEXT: call @conv3x3_1x16x16x16_
# CHECK-NEXT: call @pool_1x8x8x16_
# CHECK-NEXT: call @conv3x3_1x8x8x32_
# CHECK-NEXT: call @resize_concat_1x16x16x48_
# CHECK-NEXT: call @conv3x3_1x16x16x16_
# CHECK-NEXT: call @map_1x16x16x16_
# CHECK-NEXT: return
# One arena, and one block for the result.
# MEMORY-LABEL: call @map_1x16x8x8_
# MEMORY: func @main
# MEMORY: memref.alloc({{.*}}) : memref<?xi8>
# MEMORY-NOT: memref.{{alloc|copy}}
# MEMORY: call @resize_concat
# MEMORY: memref.alloc({{.*}}) : memref<?xf32>
# MEMORY-NOT: memref.{{alloc|copy}}
# MEMORY: return
add(UNet().eval(), torch.zeros(1, 3, 16, 16))

# CHECK-LABEL: func @prepare
# CHECK: call @taps_
# CHECK-LABEL: func @main
# CHECK-NEXT: call @resize_1x4x6x20_
# CHECK-NEXT: call @resize_1x4x12x20_
# CHECK-NEXT: return
add(lambda x: functional.interpolate(x, (12, 20), mode="bilinear"), torch.zeros(1, 4, 6, 8))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(32, 32) for _ in range(4))
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32)
        self.first, self.second = nn.LayerNorm(32), nn.LayerNorm(32)

    def forward(self, x):
        projections = (self.query, self.key, self.value)
        heads = (one(x).unflatten(-1, (2, 16)).transpose(1, 2) for one in projections)
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.first(x + self.out(mixed))
        return self.second(x + self.down(functional.gelu(self.up(x))))


# Gelu and the residuals are epilogues, and the second layer has the first one's kernels.
# CHECK-LABEL: func @main
# CHECK-NEXT: call @matmul_
# CHECK-NEXT: call @matmul_
# CHECK-NEXT: call @matmul_
# CHECK-NEXT: call @pack_
# CHECK-NEXT: call @pack_
# CHECK-NEXT: call @[[ATTENTION:attention_[0-9a-z_]+]](
# CHECK-NEXT: call @matmul_{{.*}}"add"
# CHECK-NEXT: call @normalize_
# CHECK-NEXT: call @[[UP:matmul_[0-9a-z_]+]]({{.*}}"gelu"
# CHECK-NEXT: call @[[DOWN:matmul_[0-9a-z_]+]]({{.*}}"add_1"
# CHECK-NEXT: call @normalize_
# CHECK: call @[[ATTENTION]](
# CHECK: call @[[UP]](
# CHECK-NEXT: call @[[DOWN]](
# CHECK-NEXT: call @normalize_
# CHECK-NEXT: return
add(nn.Sequential(Layer(), Layer()), torch.zeros(1, 12, 32))


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16)
        self.depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32)

    def forward(self, x):
        image = self.up(x).transpose(1, 2).reshape(1, 32, 6, 8)
        return self.down(functional.gelu(self.depthwise(image).flatten(2).transpose(1, 2)))


# CHECK-LABEL: func @main
# CHECK-NEXT: call @matmul_1x48x32_
# CHECK-NEXT: call @window_conv_1x6x8x32_
# CHECK-NEXT: call @matmul_1x48x16_
# CHECK-NEXT: return
add(Mixer(), torch.zeros(1, 48, 16))

# CHECK-LABEL: func @main
# CHECK: lowering.assert %{{.*}} every index must be in [0, 10)"
# CHECK-NEXT: call @gather_3x8_
# MEMORY-LABEL: call @gather_3x8_
add(nn.Embedding(10, 8), torch.zeros(3, dtype=torch.int64))

# CHECK-LABEL: func @main
# CHECK-SAME: affine_map<()[s0] -> (s0, 16)>{{.*}} affine_map<()[s0] -> (s0, 16)>
# CHECK: %[[ROWS:.*]] = tensor.dim %arg0
# CHECK: lowering.bind_sizes %arg1 sizes[%[[ROWS]]]
# CHECK: call @softmax_Nx16_{{.*}} sizes[%[[ROWS]]]
# MEMORY: func @main(%arg0: memref<?xf32>, %arg1: index,
# MEMORY: arith.mului_extended %{{(arg1, %c16|c16.*, %arg1)}}
# MEMORY: %[[ARENA:.*]] = memref.alloc(%{{[0-9]+}}) : memref<?xi8>
# MEMORY: memref.view %[[ARENA]][%{{[0-9]+}}]
rows = {0: torch.export.Dim("rows")}
add(
    lambda x, y: (x + y).softmax(-1).softmax(-1).softmax(-1),
    torch.zeros(5, 16),
    torch.zeros(5, 16),
    dynamic_shapes=(rows, rows),
)

print("\n// -----\n".join(modules))
