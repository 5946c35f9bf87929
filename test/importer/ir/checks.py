# RUN: %python %s | FileCheck %s

import torch

from lowering import export

program = export(lambda x, i: x[i], (torch.zeros(5, 2), torch.zeros(3, dtype=torch.int64)))

# CHECK-LABEL: func.func @main
# CHECK: %[[OK:.*]] = stablehlo.reduce({{.*}} applies stablehlo.and
# CHECK: stablehlo.custom_call @lowering.assert(%[[OK]]) {backend_config = "aten.index.Tensor at {{.*}}checks.py:7: index out of bounds for dimension 0; every index must be in [-5, 5)", has_side_effect = true} : (tensor<i1>) -> ()
# CHECK: stablehlo.gather
print(program.checked_text)

# CHECK-LABEL: func.func @main
# CHECK-NOT: stablehlo.{{reduce|custom_call}}
# CHECK: stablehlo.gather
print(program)
