# RUN: %python %s | FileCheck %s

import torch
from torch import nn

from lowering import DEFAULT_PRESERVE, export
from lowering.importer.export import import_torch
from lowering.program.source import Source


def helper(x):
    return x.tanh()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 2)

    def forward(self, x):
        return helper(self.project(x))


model, args = nn.Sequential(Block()), (torch.zeros(5, 3, 4),)

# CHECK-LABEL: func.func @main(%arg0: !torch.vtensor<[2,4],f32>
# CHECK: torch.aten.linear %arg2, %arg0, %arg1 {{.*}} loc("linear"("0.project"("{{.*}}locations.py":21:0)))
# CHECK: torch.aten.tanh {{.*}} loc("tanh"("0"("{{.*}}locations.py":12:0)))
print(import_torch(Source(model, args), DEFAULT_PRESERVE))

# Weights come first, and reach the product with no reshape or broadcast.
# CHECK-LABEL: func.func @main(%arg0: tensor<2x4xf32> loc("0.project.weight"
# CHECK-SAME: %arg2: tensor<5x3x4xf32>
# CHECK-NEXT: stablehlo.dot_general %arg2, %arg0, contracting_dims = [2] x [1] {{.*}} loc("linear"("0.project"("{{.*}}locations.py":21:0)))
# CHECK-NEXT: stablehlo.broadcast_in_dim %arg1
# CHECK-NEXT: stablehlo.add
# CHECK-NEXT: stablehlo.tanh {{.*}} loc("tanh"("0"("{{.*}}locations.py":12:0)))
# CHECK-NEXT: return
print(export(model, args))
