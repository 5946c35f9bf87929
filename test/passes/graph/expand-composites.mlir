// RUN: lowering-opt %s --lowering-expand-composites --split-input-file --verify-diagnostics | FileCheck %s

// No function is called @absent, so these cases fail if they fall back on a body.

// The two forms differ only in their coefficients.
// CHECK-LABEL: func @gelu
// CHECK: arith.constant -1.151111{{[0-9]*}} : f32
// CHECK: arith.constant -1.151094{{[0-9]*}} : f32
func.func @gelu(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = lowering.composite "aten.gelu.default"(%x) body @absent {version = 1 : i32} : (tensor<8xf32>) -> tensor<8xf32>
  %1 = lowering.composite "aten.gelu.default"(%0) body @absent {version = 1 : i32, settings = {approximate = "tanh"}} : (tensor<8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// EXAMPLE: --lowering-expand-composites
// CHECK-LABEL: func @softmax
func.func @softmax(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  // CHECK: %[[PLAIN:.*]] = lowering.softmax %arg0 :
  %0 = lowering.composite "aten.softmax.int"(%x) body @absent {version = 1 : i32, settings = {dim = 1}} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  // CHECK: lowering.softmax %[[PLAIN]] {log}
  %1 = lowering.composite "aten.log_softmax.int"(%0) body @absent {version = 1 : i32, settings = {dim = 1}} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}
// EXAMPLE-END

// CHECK-LABEL: func @layer_norm
// CHECK: lowering.normalize {{.*}} {center, epsilon = 2.500000e-01 : f64} : (tensor<2x12xf32>)
// CHECK: linalg.generic {{.*}} ins(%{{.*}}, %arg1 :
// CHECK: arith.mulf
// CHECK: linalg.generic {{.*}} ins(%{{.*}}, %arg2 :
// CHECK: arith.addf
func.func @layer_norm(%x: tensor<2x3x4xf32>, %w: tensor<3x4xf32>, %b: tensor<3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = lowering.composite "aten.layer_norm.default"(%x, %w, %b) body @absent {version = 1 : i32,
      settings = {eps = 0.25, normalized_shape = dense<[3, 4]> : tensor<2xi64>, operand_names = ["input", "weight", "bias"]}}
      : (tensor<2x3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<2x3x4xf32>
  return %0 : tensor<2x3x4xf32>
}

// CHECK-LABEL: func @rms_norm_does_not_center
// CHECK: lowering.normalize %{{.*}} {epsilon = 2.500000e-01 : f64}
// CHECK-NOT: linalg.generic
func.func @rms_norm_does_not_center(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = lowering.composite "aten.rms_norm.default"(%x) body @absent {version = 1 : i32,
      settings = {eps = 0.25, normalized_shape = dense<4> : tensor<1xi64>}} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: func @an_instance_norm_has_a_group_for_each_channel
func.func @an_instance_norm_has_a_group_for_each_channel(%x: tensor<1x6x4x5xf32>) -> tensor<1x6x4x5xf32> {
  // CHECK: lowering.group_norm %arg0 {{.*}} groups = 2
  %0 = lowering.composite "aten.group_norm.default"(%x) body @absent {version = 1 : i32,
      settings = {eps = 0.25, num_groups = 2}} : (tensor<1x6x4x5xf32>) -> tensor<1x6x4x5xf32>
  // CHECK: lowering.group_norm {{.*}} groups = 6
  %1 = lowering.composite "aten.instance_norm.default"(%0) body @absent {version = 1 : i32,
      settings = {eps = 0.25, use_input_stats = true}} : (tensor<1x6x4x5xf32>) -> tensor<1x6x4x5xf32>
  return %1 : tensor<1x6x4x5xf32>
}

// The key is transposed, the mask becomes one to add, and the scale is 1 / sqrt(16).
// CHECK-LABEL: func @attention
// CHECK: arith.select
// CHECK: lowering.attention %arg0, %{{.*}} mask %{{.*}} {scale = 2.500000e-01 : f64}
// CHECK-SAME: (tensor<2x3x16xf32>, tensor<2x16x5xf32>, tensor<2x5x16xf32>, tensor<2x3x5xf32>)
func.func @attention(%q: tensor<2x3x16xf32>, %kv: tensor<2x5x16xf32>, %mask: tensor<3x5xi1>) -> tensor<2x3x16xf32> {
  %0 = lowering.composite "aten.scaled_dot_product_attention.default"(%q, %kv, %kv, %mask) body @absent {version = 1 : i32,
      settings = {operand_names = ["query", "key", "value", "attn_mask"]}}
      : (tensor<2x3x16xf32>, tensor<2x5x16xf32>, tensor<2x5x16xf32>, tensor<3x5xi1>) -> tensor<2x3x16xf32>
  return %0 : tensor<2x3x16xf32>
}

// Without roundings, the kernel's scale also divides by the cap.
// CHECK-LABEL: func @general_attention
// CHECK: lowering.attention {{.*}} {scale = 2.500000e-01 : f64} : ({{.*}}, tensor<2x3x5xf32>, tensor<2x3x5xi1>, tensor<2x3xf32>)
// CHECK-NEXT: ^bb0(%[[PRODUCT:.*]]: f32, %[[BIAS:.*]]: f32, %[[MASK:.*]]: i1):
// CHECK-NEXT: math.tanh %[[PRODUCT]]
// CHECK: %[[CAPPED:.*]] = arith.mulf
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[CAPPED]], %[[BIAS]]
// CHECK-NEXT: %[[LOW:.*]] = arith.constant -9.0
// CHECK-NEXT: arith.select %[[MASK]], %[[SUM]], %[[LOW]]
func.func @general_attention(%q: tensor<2x3x16xf32>, %kv: tensor<2x5x16xf32>, %mask: tensor<3x5xi1>, %bias: tensor<5xf32>, %sinks: tensor<2x1x1xf32>) -> tensor<2x3x16xf32> {
  %0 = lowering.composite "aten.scaled_dot_product_attention.default"(%q, %kv, %kv, %mask, %bias, %sinks) body @absent {version = 2 : i32,
      settings = {scale = 0.5, softcap = 2.0, masked_score = -9.0, operand_names = ["query", "key", "value", "attn_mask", "bias", "sinks"]}}
      : (tensor<2x3x16xf32>, tensor<2x5x16xf32>, tensor<2x5x16xf32>, tensor<3x5xi1>, tensor<5xf32>, tensor<2x1x1xf32>) -> tensor<2x3x16xf32>
  return %0 : tensor<2x3x16xf32>
}

// CHECK-LABEL: func @rounded_scores
// CHECK: lowering.attention {{.*}} {scale = 1.000000e+00 : f64, weights = bf16}
// CHECK: arith.truncf {{.*}} to bf16
// CHECK: arith.mulf
// CHECK-NEXT: arith.truncf {{.*}} to bf16
// CHECK-NEXT: arith.extf
// CHECK-NEXT: lowering.yield
func.func @rounded_scores(%x: tensor<3x16xbf16>) -> tensor<3x16xbf16> {
  %0 = lowering.composite "aten.scaled_dot_product_attention.default"(%x, %x, %x) body @absent {version = 2 : i32,
      settings = {scale = 0.3, rounds_scores = true, operand_names = ["query", "key", "value"]}}
      : (tensor<3x16xbf16>, tensor<3x16xbf16>, tensor<3x16xbf16>) -> tensor<3x16xbf16>
  return %0 : tensor<3x16xbf16>
}

// CHECK-LABEL: func @resize
// CHECK: lowering.resize linear %arg0 {align_corners, axes = array<i64: 2, 3>{{.*}} -> tensor<1x2x7x9xf32>
func.func @resize(%x: tensor<1x2x3x4xf32>) -> tensor<1x2x7x9xf32> {
  %0 = lowering.composite "aten.upsample_bilinear2d.vec"(%x) body @absent {version = 1 : i32,
      settings = {align_corners = true, output_size = dense<[7, 9]> : tensor<2xi64>}} : (tensor<1x2x3x4xf32>) -> tensor<1x2x7x9xf32>
  return %0 : tensor<1x2x7x9xf32>
}

// -----

// What no kernel covers is replaced by its body.

// CHECK-LABEL: func @other_version_axis_and_name
func.func @other_version_axis_and_name(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  // CHECK-NEXT: %[[A:.*]] = math.sin %arg0
  %0 = lowering.composite "aten.gelu.default"(%x) body @sine {version = 2 : i32} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  // CHECK-NEXT: %[[B:.*]] = math.sin %[[A]]
  %1 = lowering.composite "aten.softmax.int"(%0) body @sine {version = 1 : i32, settings = {dim = 0}} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  // A composite inside a body still gets its kernel.
  // CHECK-NEXT: %[[C:.*]] = lowering.softmax %[[B]]
  %2 = lowering.composite "user.block"(%1) body @block {version = 1 : i32} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  // CHECK-NEXT: return %[[C]]
  return %2 : tensor<2x8xf32>
}

// CHECK-LABEL: func @other_dtype
// CHECK-NEXT: math.cos %arg0
func.func @other_dtype(%x: tensor<8xf64>) -> tensor<8xf64> {
  %0 = lowering.composite "aten.gelu.default"(%x) body @cosine {version = 1 : i32} : (tensor<8xf64>) -> tensor<8xf64>
  return %0 : tensor<8xf64>
}

func.func private @sine(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = math.sin %x : tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

func.func private @cosine(%x: tensor<8xf64>) -> tensor<8xf64> {
  %0 = math.cos %x : tensor<8xf64>
  return %0 : tensor<8xf64>
}

func.func private @block(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = lowering.composite "aten.softmax.int"(%x) body @sine {version = 1 : i32, settings = {dim = 1}} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// -----

func.func @no_body(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{the composite user.block has neither a kernel nor a body}}
  %0 = lowering.composite "user.block"(%x) body @absent : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
