// RUN: lowering-opt %s --split-input-file --lowering-reuse-arguments | FileCheck %s

// EXAMPLE: --lowering-reuse-arguments
func.func private @scatter() -> tensor<64xf32>

// CHECK-NOT: @scatter()
// CHECK-LABEL: func @main
// CHECK-NEXT: lowering.call @scatter_in_place() {{.*}}lowering.in_place
// CHECK-NEXT: return {lowering.passes_on = array<i64: 0>}
// CHECK: func private @scatter_in_place() {{.*}}lowering.in_place
func.func @main(%cache: tensor<64xf32> {lowering.updated_by = 0}) -> tensor<64xf32> {
  %0 = lowering.call @scatter() into(%cache : tensor<64xf32>) : () -> tensor<64xf32>
  return %0 : tensor<64xf32>
}
// EXAMPLE-END

// -----

func.func private @scatter() -> tensor<64xf32>
func.func private @read(tensor<64xf32>) -> tensor<f32>

// A read of the old value comes first, and only the new value's own result stays in the argument.
// CHECK-LABEL: func @main
// CHECK-NEXT: lowering.call @read
// CHECK-NEXT: lowering.call @scatter_in_place
// CHECK-NEXT: return {lowering.passes_on = array<i64: 2>}
func.func @main(%cache: tensor<64xf32> {lowering.updated_by = 2}) -> (tensor<f32>, tensor<64xf32>, tensor<64xf32>) {
  %0 = lowering.call @scatter() into(%cache : tensor<64xf32>) : () -> tensor<64xf32>
  %1 = lowering.call @read(%cache) : (tensor<64xf32>) -> tensor<f32>
  return %1, %0, %0 : tensor<f32>, tensor<64xf32>, tensor<64xf32>
}

// -----

func.func private @scatter() -> tensor<64xf32>
func.func private @other() -> tensor<64xf32>

// CHECK-LABEL: func @main
// CHECK: scf.if
// CHECK-NEXT: lowering.call @scatter_in_place
// CHECK-NEXT: scf.yield {lowering.passes_on = array<i64: 0>}
// CHECK: lowering.call @other
// CHECK-NEXT: scf.yield %
// CHECK: lowering.call @scatter_in_place
func.func @main(%cache: tensor<64xf32> {lowering.updated_by = 0}, %flag: tensor<i1>) -> tensor<64xf32> {
  %taken = tensor.extract %flag[] : tensor<i1>
  %0 = scf.if %taken -> tensor<64xf32> {
    %written = lowering.call @scatter() into(%cache : tensor<64xf32>) : () -> tensor<64xf32>
    scf.yield %written : tensor<64xf32>
  } else {
    %fresh = lowering.call @other() : () -> tensor<64xf32>
    scf.yield %fresh : tensor<64xf32>
  }
  %1 = lowering.call @scatter() into(%0 : tensor<64xf32>) : () -> tensor<64xf32>
  return %1 : tensor<64xf32>
}

// -----

func.func private @scatter() -> tensor<64xf32>

// The old value is returned too, and the second argument is not updated.
// CHECK-LABEL: func @main
// CHECK-NOT: lowering.in_place
// CHECK-NOT: passes_on
func.func @main(%cache: tensor<64xf32> {lowering.updated_by = 2}, %x: tensor<64xf32>) -> (tensor<64xf32>, tensor<64xf32>, tensor<64xf32>) {
  %0 = lowering.call @scatter() into(%cache : tensor<64xf32>) : () -> tensor<64xf32>
  %1 = lowering.call @scatter() into(%x : tensor<64xf32>) : () -> tensor<64xf32>
  return %cache, %1, %0 : tensor<64xf32>, tensor<64xf32>, tensor<64xf32>
}

// -----

func.func private @scatter() -> tensor<64xf32>
func.func private @scatter_from(tensor<64xf32>) -> tensor<64xf32>
func.func private @read(tensor<64xf32>) -> tensor<f32>

// The write to %b reads the old %a, and so cannot wait until the old %b has been read.
// CHECK-LABEL: func @main
// CHECK-NEXT: lowering.call @scatter_from(%arg0)
// CHECK-NEXT: lowering.call @scatter_in_place() into(%arg0
// CHECK-NEXT: lowering.call @read(%arg1)
func.func @main(%a: tensor<64xf32> {lowering.updated_by = 1}, %b: tensor<64xf32> {lowering.updated_by = 2}) -> (tensor<f32>, tensor<64xf32>, tensor<64xf32>) {
  %0 = lowering.call @scatter() into(%a : tensor<64xf32>) : () -> tensor<64xf32>
  %1 = lowering.call @scatter_from(%a) into(%b : tensor<64xf32>) : (tensor<64xf32>) -> tensor<64xf32>
  %2 = lowering.call @read(%b) : (tensor<64xf32>) -> tensor<f32>
  return %2, %0, %1 : tensor<f32>, tensor<64xf32>, tensor<64xf32>
}
