# RUN: %python %s 2> %t | lowering-opt | FileCheck %s --implicit-check-not=stablehlo
# RUN: FileCheck %s --check-prefix=ERROR < %t

import sys

from torch_mlir import ir

from lowering.codegen.handover import convert
from lowering.errors import UnsupportedError
from lowering.stablehlo.bindings import new_context

MOVED = """
func.func @main(%x: tensor<4x4xf32>) -> tensor<16xf32> {
  // CHECK: lowering.dot %arg0, %arg0 {{.*}} lhs_contracted = array<i64: 1>
  %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK: lowering.slice {{.*}} by[%c1{{.*}}, %c-1]
  %1 = stablehlo.reverse %0, dims = [1] : tensor<4x4xf32>
  // CHECK: lowering.slice {{.*}} -> tensor<2x4xf32>
  %2 = stablehlo.slice %1 [0:4:2, 0:4] : (tensor<4x4xf32>) -> tensor<2x4xf32>
  // CHECK: lowering.concat {{.*}} along 0
  %3 = stablehlo.concatenate %2, %2, dim = 0 : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<4x4xf32>
  // CHECK: lowering.reshape
  %4 = stablehlo.reshape %3 : (tensor<4x4xf32>) -> tensor<16xf32>
  // Upstream converts the rest.
  // CHECK: linalg.generic
  // CHECK: math.tanh
  %5 = stablehlo.tanh %4 : tensor<16xf32>
  return %5 : tensor<16xf32>
}
"""

UNSIGNED = """
func.func @main(%x: tensor<4xi8>, %y: tensor<4xui8>, %z: tensor<4xi1>) -> tensor<4xi8> {
  // CHECK: lowering.composite "acme.first"{{.*}}unsigned_inputs = array<i64: 1>
  %0 = stablehlo.composite "acme.first" %x, %y, %z {decomposition = @first} : (tensor<4xi8>, tensor<4xui8>, tensor<4xi1>) -> tensor<4xi8>
  return %0 : tensor<4xi8>
}
func.func private @first(%x: tensor<4xi8>, %y: tensor<4xui8>, %z: tensor<4xi1>) -> tensor<4xi8> {
  return %x : tensor<4xi8>
}
"""

REFUSED = """
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // ERROR: the program cannot be compiled:
  // ERROR-NEXT: model.py{{.*}}7{{.*}}stablehlo.cholesky
  %0 = stablehlo.cholesky %x : tensor<4x4xf32> loc("model.py":7:0)
  return %0 : tensor<4x4xf32>
}
"""

with new_context():
    print(convert(ir.Module.parse(MOVED)))
    print(convert(ir.Module.parse(UNSIGNED)))
    try:
        convert(ir.Module.parse(REFUSED))
    except UnsupportedError as error:
        print(error, file=sys.stderr)
