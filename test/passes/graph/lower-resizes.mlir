// RUN: lowering-opt %s --lowering-lower-resizes | FileCheck %s --implicit-check-not=lowering.resize

// CHECK-LABEL: func @linear
// CHECK-DAG: %[[INDICES:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<2x9xi32>) {{.*}}"taps"
// CHECK-DAG: %[[WEIGHTS:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<2x9xf32>) {{.*}}"taps"
// CHECK: linalg.generic {{.*}} ins(%[[INDICES]], %[[INDICES]], %[[WEIGHTS]], %[[WEIGHTS]] : {{.*}} outs(%{{.*}} : tensor<3x9xf32>) {{.*}}"resize"
// CHECK: tensor.extract %arg0[{{.*}} {lowering.slope = 0.444{{[0-9]*}} : f64}
func.func @linear(%x: tensor<3x4xf32>) -> tensor<3x9xf32> {
  %0 = lowering.resize linear %x {axes = array<i64: 1>, scales = array<f64: 0.0>} : (tensor<3x4xf32>) -> tensor<3x9xf32>
  return %0 : tensor<3x9xf32>
}

// Each resized axis has tables of its own, and the other axis has none.
// CHECK-LABEL: func @cubic
// CHECK-NOT: tensor<4x3x{{[if]}}32>
// CHECK-DAG: outs(%{{.*}} : tensor<4x7xf32>) {{.*}}"taps"
// CHECK-DAG: outs(%{{.*}} : tensor<4x9xf32>) {{.*}}"taps"
// CHECK-NOT: tensor<4x3x{{[if]}}32>
// CHECK: "resize"
// CHECK-COUNT-16: tensor.extract %arg0[{{[^{]*$}}
// CHECK-NOT: tensor.extract %arg0[
func.func @cubic(%x: tensor<50x6x3xf32>) -> tensor<7x9x3xf32> {
  %0 = lowering.resize cubic %x {axes = array<i64: 0, 1>, scales = array<f64: 0.0, 0.0>} : (tensor<50x6x3xf32>) -> tensor<7x9x3xf32>
  return %0 : tensor<7x9x3xf32>
}

// With more rows than its source, it is cheaper one axis at a time.
// CHECK-LABEL: func @separated
// CHECK: %[[WIDE:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<3x9x3xf32>) {{.*}}"resize"
// CHECK-COUNT-4: tensor.extract %arg0[
// CHECK-NOT: tensor.extract %arg0[
// CHECK: outs(%{{.*}} : tensor<7x9x3xf32>) {{.*}}"resize"
// CHECK-COUNT-4: tensor.extract %[[WIDE]][
func.func @separated(%x: tensor<3x6x3xf32>) -> tensor<7x9x3xf32> {
  %0 = lowering.resize cubic %x {axes = array<i64: 0, 1>, scales = array<f64: 0.0, 0.0>} : (tensor<3x6x3xf32>) -> tensor<7x9x3xf32>
  return %0 : tensor<7x9x3xf32>
}

// EXAMPLE: --lowering-lower-resizes --canonicalize
// CHECK-LABEL: func @nearest_has_no_weights
// CHECK-NOT: tensor<1x9xf32>
// CHECK: "resize"
// CHECK: %[[X:.*]] = tensor.extract %arg0[
// CHECK-NEXT: linalg.yield %[[X]]
func.func @nearest_has_no_weights(%x: tensor<3x4xf32>) -> tensor<3x9xf32> {
  %0 = lowering.resize nearest %x {axes = array<i64: 1>, scales = array<f64: 0.0>} : (tensor<3x4xf32>) -> tensor<3x9xf32>
  return %0 : tensor<3x9xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @dynamic
// CHECK: tensor.empty(%arg1) : tensor<2x?xi32>
// CHECK: tensor.empty(%arg1) : tensor<3x?xf32>
func.func @dynamic(%x: tensor<3x4xf32>, %n: index) -> tensor<3x?xf32> {
  %0 = lowering.resize linear %x sizes[%n] {axes = array<i64: 1>, scales = array<f64: 0.0>} : (tensor<3x4xf32>, index) -> tensor<3x?xf32>
  return %0 : tensor<3x?xf32>
}

// Rows that shrink this much are not worth loading whole.
// CHECK-LABEL: func @steep
// CHECK: tensor.extract %arg0[{{.*}} {lowering.window = 2 : i64}
// CHECK: tensor.extract %arg0[{{[^{]*$}}
func.func @steep(%x: tensor<30x400xf32>) -> tensor<30x20xf32> {
  %0 = lowering.resize linear %x {axes = array<i64: 1>, scales = array<f64: 0.0>} : (tensor<30x400xf32>) -> tensor<30x20xf32>
  return %0 : tensor<30x20xf32>
}

// Floats lose their rows first.
// CHECK-LABEL: func @antialiased
// CHECK: %[[SHORT:.*]] = lowering.resample %arg0 along 0 at %{{.*}} weights %{{.*}} counts {{.*}} -> tensor<10x40xf32>
// CHECK: lowering.resample %[[SHORT]] along 1 {{.*}} -> tensor<10x20xf32>
func.func @antialiased(%x: tensor<30x40xf32>) -> tensor<10x20xf32> {
  %0 = lowering.resize cubic %x {antialias, axes = array<i64: 0, 1>, scales = array<f64: 0.0, 0.0>} : (tensor<30x40xf32>) -> tensor<10x20xf32>
  return %0 : tensor<10x20xf32>
}

// Bytes take the width first, but only in the rows that the height reads.
// CHECK-LABEL: func @bytes
// CHECK: %[[NARROW:.*]] = lowering.resample %{{.*}} along 1 {{.*}} bits {{.*}} : (tensor<10x40xi8>, {{.*}} -> tensor<10x20xi8>
// CHECK: lowering.resample %[[NARROW]] along 0 {{.*}} -> tensor<5x20xi8>
func.func @bytes(%x: tensor<30x40xi8>) -> tensor<5x20xi8> {
  %0 = lowering.resize linear %x {axes = array<i64: 0, 1>, scales = array<f64: 0.0, 0.0>} : (tensor<30x40xi8>) -> tensor<5x20xi8>
  return %0 : tensor<5x20xi8>
}

// CHECK-LABEL: func @leaves_other_ops
// CHECK-NEXT: lowering.softmax
// CHECK-NEXT: return
func.func @leaves_other_ops(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = lowering.softmax %x : (tensor<3x4xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}
