# RUN: %python %s | FileCheck %s

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from lowering import export

x = torch.zeros(1, 3, 4, 6)

# Equal bodies are shared and have no location. Scale and shift are computed before broadcasting.
# CHECK-LABEL: func.func @main
# CHECK-COUNT-2: stablehlo.composite "aten.batch_norm.default" {{.*}} operand_names = ["input", "weight", "bias", "running_mean", "running_var"], training = false}, decomposition = @aten.batch_norm.default.impl, version = 1
# CHECK: func.func private @aten.batch_norm.default.impl(
# CHECK: stablehlo.rsqrt {{.*}} : tensor<3xf32> loc(unknown)
# CHECK: stablehlo.subtract {{.*}} : tensor<3xf32> loc(unknown)
# CHECK: stablehlo.multiply %arg0, {{.*}} : tensor<1x3x4x6xf32>
# CHECK-NEXT: stablehlo.broadcast_in_dim
# CHECK-NEXT: stablehlo.add
# CHECK-NEXT: return
# CHECK-NOT: func.func private
print(export(nn.Sequential(nn.BatchNorm2d(3), nn.BatchNorm2d(3)).eval(), (x,)))

# CHECK-LABEL: func.func @main
# CHECK: "aten.layer_norm.default" %arg0, %arg1 {composite_attributes = {eps = 1.000000e-05 : f64, normalized_shape = dense<6> : tensor<1xi64>, operand_names = ["input", "bias"]}
print(export(lambda x, bias: F.layer_norm(x, (6,), None, bias), (x, torch.zeros(6))))

# One dynamic size makes all output sizes operands. They are computed with integers.
# CHECK-LABEL: func.func @main
# CHECK: stablehlo.get_dimension_size %arg0, dim = 2
# CHECK-NOT: f64>
# CHECK: "aten.upsample_nearest2d.vec" {{.*}} {composite_attributes = {operand_names = ["input", "output_size", "output_size"], scale_factors = dense<1.500000e+00> : tensor<2xf64>}
# CHECK-SAME: (tensor<1x3x?x6xf32>, tensor<i64>, tensor<i64>) -> tensor<1x3x?x9xf32>
print(export(lambda x: F.interpolate(x, scale_factor=1.5), (x,), dynamic_shapes=({2: Dim.AUTO},)))
