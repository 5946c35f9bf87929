# RUN: %python %s | lowering-opt | FileCheck %s

import torch
import torch.ao.quantization.fx._decomposed

import lowering
from lowering.backends.native import NativeBackend
from lowering.codegen.handover import hand_over

steps, zeros = torch.ones(3, 5, dtype=torch.int8), torch.zeros(3, dtype=torch.int64)


# CHECK: func @main(%[[PACKED:.*]]: tensor<8xi8> {lowering.constant}, %{{.*}}: tensor<0xi64> {lowering.constant}, %[[SCALES:.*]]: tensor<3xf32>)
# CHECK: %[[STEPS:.*]] = {{.*}}lowering.unpack_nibbles{{.*}}%[[PACKED]]{{.*}} tensor<3x5xi8>
# CHECK: %[[ZEROS:.*]] = arith.constant dense<0> : tensor<3xi64>
# CHECK: dequantize_per_channel.default"(%[[STEPS]], %[[SCALES]], %[[ZEROS]])
def dequantize(scales):
    op = torch.ops.quantized_decomposed.dequantize_per_channel
    return op(steps, scales, zeros, 0, -8, 7, torch.int8)


print(hand_over(lowering.export(dequantize, (torch.ones(3),)), NativeBackend()))
