// RUN: lowering-opt %s --lowering-expand-composites --lowering-report-declines --verify-diagnostics -o /dev/null

// A composite that has no kernel at all was not declined one.
func.func @other_name(%x: tensor<8xf32>) {
  %0 = lowering.composite "user.block"(%x) body @body {version = 1 : i32}
      : (tensor<8xf32>) -> tensor<8xf32>
  return
}

func.func @covered(%x: tensor<8xf32>) {
  %0 = lowering.composite "aten.gelu.default"(%x) body @body {version = 1 : i32}
      : (tensor<8xf32>) -> tensor<8xf32>
  return
}

func.func @version(%x: tensor<8xf32>) {
  // expected-remark @+1 {{aten.gelu.default: the kernel is for version 1, and this is version 3}}
  %0 = lowering.composite "aten.gelu.default"(%x) body @body {version = 3 : i32}
      : (tensor<8xf32>) -> tensor<8xf32>
  // expected-remark @+1 {{the kernel is for versions 1 and 2, and this is version 3}}
  %1 = lowering.composite "aten.scaled_dot_product_attention.default"(%x) body @body {version = 3 : i32}
      : (tensor<8xf32>) -> tensor<8xf32>
  // expected-remark @+1 {{aten.softmax.int: the kernel is for version 1, and this is version 2}}
  %2 = lowering.composite "aten.softmax.int"(%x) body @body {version = 2 : i32}
      : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// These are meant to be compiled from their bodies.
func.func @own_roundings(%x: tensor<8xf32>) {
  %0 = lowering.composite "aten.gelu.default"(%x) body @body {version = 2 : i32} : (tensor<8xf32>) -> tensor<8xf32>
  %1 = lowering.composite "aten.silu.default"(%x) body @body {version = 2 : i32} : (tensor<8xf32>) -> tensor<8xf32>
  %2 = lowering.composite "aten.rms_norm.default"(%x) body @body {version = 2 : i32} : (tensor<8xf32>) -> tensor<8xf32>
  %3 = lowering.composite "aten.layer_norm.default"(%x) body @body {version = 2 : i32} : (tensor<8xf32>) -> tensor<8xf32>
  %4 = lowering.composite "lowering.rotary"(%x) body @body {version = 1 : i32} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

func.func @no_operands() {
  // expected-remark @+1 {{aten.gelu.default: the kernel has operands and 1 result, and this has 0 and 1}}
  %0 = lowering.composite "aten.gelu.default"() body @body {version = 1 : i32}
      : () -> tensor<8xf32>
  return
}

func.func @result_type(%x: tensor<8xf32>) {
  // expected-remark @+1 {{aten.gelu.default: the kernel computes in float32, and this is float64}}
  %0 = lowering.composite "aten.gelu.default"(%x) body @body {version = 1 : i32}
      : (tensor<8xf32>) -> tensor<8xf64>
  return
}

func.func @operand_type(%x: tensor<8xf64>) {
  // expected-remark @+1 {{aten.gelu.default: the kernel computes in float32, and this is float64}}
  %0 = lowering.composite "aten.gelu.default"(%x) body @body {version = 1 : i32}
      : (tensor<8xf64>) -> tensor<8xf32>
  return
}

func.func @softmax_dim(%x: tensor<2x?xf32>) {
  // expected-remark @+1 {{aten.softmax.int: the kernel works along the last dimension, and this has dim=0 for the shape (2, ?)}}
  %0 = lowering.composite "aten.softmax.int"(%x) body @body {version = 1 : i32,
      settings = {dim = 0}}
      : (tensor<2x?xf32>) -> tensor<2x?xf32>
  return
}

func.func @no_dim(%x: tensor<8xf32>) {
  // expected-remark @+1 {{aten.softmax.int: the kernel needs `dim`, which this lacks}}
  %0 = lowering.composite "aten.softmax.int"(%x) body @body {version = 1 : i32}
      : (tensor<8xf32>) -> tensor<8xf32>
  return
}

func.func @no_normalized_shape(%x: tensor<8xf32>) {
  // expected-remark @+1 {{aten.layer_norm.default: the kernel needs `normalized_shape`, which this lacks}}
  %0 = lowering.composite "aten.layer_norm.default"(%x) body @body {version = 1 : i32,
      settings = {eps = 0.25}}
      : (tensor<8xf32>) -> tensor<8xf32>
  return
}

func.func @no_layer_eps(%x: tensor<8xf32>) {
  // expected-remark @+1 {{aten.layer_norm.default: the kernel needs `eps`, which this lacks}}
  %0 = lowering.composite "aten.layer_norm.default"(%x) body @body {version = 1 : i32,
      settings = {normalized_shape = dense<8> : tensor<1xi64>}}
      : (tensor<8xf32>) -> tensor<8xf32>
  return
}

func.func @no_num_groups(%x: tensor<1x4x8xf32>) {
  // expected-remark @+1 {{aten.group_norm.default: the kernel needs `num_groups`, which this lacks}}
  %0 = lowering.composite "aten.group_norm.default"(%x) body @body {version = 1 : i32,
      settings = {eps = 0.25}}
      : (tensor<1x4x8xf32>) -> tensor<1x4x8xf32>
  return
}

func.func @no_group_eps(%x: tensor<1x4x8xf32>) {
  // expected-remark @+1 {{aten.group_norm.default: the kernel needs `eps`, which this lacks}}
  %0 = lowering.composite "aten.group_norm.default"(%x) body @body {version = 1 : i32,
      settings = {num_groups = 2}}
      : (tensor<1x4x8xf32>) -> tensor<1x4x8xf32>
  return
}

func.func @no_pixels(%x: tensor<1x4xf32>) {
  // expected-remark @+1 {{aten.group_norm.default: the kernel takes 3 or more dimensions, and this has the shape (1, 4)}}
  %0 = lowering.composite "aten.group_norm.default"(%x) body @body {version = 1 : i32,
      settings = {eps = 0.25, num_groups = 2}}
      : (tensor<1x4xf32>) -> tensor<1x4xf32>
  return
}

func.func @dynamic_channels(%x: tensor<1x?x8xf32>) {
  // expected-remark @+1 {{aten.group_norm.default: the kernel needs a static, nonzero number of channels, and this has the shape (1, ?, 8)}}
  %0 = lowering.composite "aten.group_norm.default"(%x) body @body {version = 1 : i32,
      settings = {eps = 0.25, num_groups = 2}}
      : (tensor<1x?x8xf32>) -> tensor<1x?x8xf32>
  return
}

func.func @running_statistics(%x: tensor<1x4x8xf32>) {
  // expected-remark @+1 {{aten.instance_norm.default: the kernel computes its input's statistics, and this uses running ones}}
  %0 = lowering.composite "aten.instance_norm.default"(%x) body @body {version = 1 : i32,
      settings = {eps = 0.25, use_input_stats = false}}
      : (tensor<1x4x8xf32>) -> tensor<1x4x8xf32>
  return
}

func.func @no_value(%q: tensor<3x8xf32>, %k: tensor<5x8xf32>) {
  // expected-remark @+1 {{aten.scaled_dot_product_attention.default: the kernel needs `value`, which this lacks}}
  %0 = lowering.composite "aten.scaled_dot_product_attention.default"(%q, %k) body @body {version = 1 : i32,
      settings = {operand_names = ["query", "key"]}}
      : (tensor<3x8xf32>, tensor<5x8xf32>) -> tensor<3x8xf32>
  return
}

func.func @broadcast_query(%q: tensor<1x3x8xf32>, %k: tensor<2x5x8xf32>, %v: tensor<2x5x8xf32>) {
  // expected-remark @+1 {{aten.scaled_dot_product_attention.default: the kernel does not broadcast the query, and this has the shape (1, 3, 8) for a result of (2, 3, 8)}}
  %0 = lowering.composite "aten.scaled_dot_product_attention.default"(%q, %k, %v) body @body {version = 1 : i32,
      settings = {operand_names = ["query", "key", "value"]}}
      : (tensor<1x3x8xf32>, tensor<2x5x8xf32>, tensor<2x5x8xf32>) -> tensor<2x3x8xf32>
  return
}

func.func @dynamic_head_size(%q: tensor<3x?xf32>, %k: tensor<5x?xf32>, %v: tensor<5x8xf32>) {
  // expected-remark @+1 {{aten.scaled_dot_product_attention.default: the kernel needs a static, nonzero head size, and the query has the shape (3, ?)}}
  %0 = lowering.composite "aten.scaled_dot_product_attention.default"(%q, %k, %v) body @body {version = 1 : i32,
      settings = {operand_names = ["query", "key", "value"]}}
      : (tensor<3x?xf32>, tensor<5x?xf32>, tensor<5x8xf32>) -> tensor<3x8xf32>
  return
}

func.func @dynamic_heads(%q: tensor<?x3x8xf32>, %k: tensor<?x5x8xf32>, %v: tensor<?x5x8xf32>) {
  // expected-remark @+1 {{aten.scaled_dot_product_attention.default: with enable_gqa the kernel needs a static number of heads, and the query has the shape (?, 3, 8)}}
  %0 = lowering.composite "aten.scaled_dot_product_attention.default"(%q, %k, %v) body @body {version = 1 : i32,
      settings = {enable_gqa = true, operand_names = ["query", "key", "value"]}}
      : (tensor<?x3x8xf32>, tensor<?x5x8xf32>, tensor<?x5x8xf32>) -> tensor<?x3x8xf32>
  return
}

func.func @dynamic_key_batch(%q: tensor<2x3x8xf32>, %k: tensor<?x5x8xf32>, %v: tensor<?x5x8xf32>) {
  // expected-remark @+1 {{aten.scaled_dot_product_attention.default: the kernel needs a batch size to be static in both the query and the key, or in neither, and these have the shapes (2, 3, 8) and (?, 5, 8)}}
  %0 = lowering.composite "aten.scaled_dot_product_attention.default"(%q, %k, %v) body @body {version = 1 : i32,
      settings = {operand_names = ["query", "key", "value"]}}
      : (tensor<2x3x8xf32>, tensor<?x5x8xf32>, tensor<?x5x8xf32>) -> tensor<2x3x8xf32>
  return
}

func.func @dynamic_value_batch(%q: tensor<2x3x8xf32>, %k: tensor<2x5x8xf32>, %v: tensor<?x5x8xf32>) {
  // expected-remark @+1 {{aten.scaled_dot_product_attention.default: the kernel needs a batch size to be static in both the query and the value, or in neither}}
  %0 = lowering.composite "aten.scaled_dot_product_attention.default"(%q, %k, %v) body @body {version = 1 : i32,
      settings = {operand_names = ["query", "key", "value"]}}
      : (tensor<2x3x8xf32>, tensor<2x5x8xf32>, tensor<?x5x8xf32>) -> tensor<2x3x8xf32>
  return
}

func.func @run_time_scale(%x: tensor<1x1x4x4xf32>, %scale: tensor<f32>) {
  // expected-remark @+1 {{aten.upsample_nearest2d.vec: the kernel needs a constant scale_factor, and this one is known only at run time}}
  %0 = lowering.composite "aten.upsample_nearest2d.vec"(%x, %scale) body @body {version = 1 : i32,
      settings = {operand_names = ["input", "scale_factors"]}}
      : (tensor<1x1x4x4xf32>, tensor<f32>) -> tensor<1x1x8x8xf32>
  return
}

func.func @signed_bytes(%x: tensor<1x1x4x4xi8>) {
  // expected-remark @+1 {{aten.upsample_bilinear2d.vec: the kernel blends floats or uint8, and keeps their dtype}}
  %0 = lowering.composite "aten.upsample_bilinear2d.vec"(%x) body @body {version = 1 : i32}
      : (tensor<1x1x4x4xi8>) -> tensor<1x1x8x6xi8>
  return
}

func.func @grid_of_another_dtype(%x: tensor<1x1x4x4xf32>, %grid: tensor<1x2x2x2xf64>) {
  // expected-remark @+1 {{aten.grid_sampler.default: the kernel takes an input and a grid of one float dtype}}
  %0 = lowering.composite "aten.grid_sampler.default"(%x, %grid) body @body {version = 1 : i32,
      settings = {interpolation_mode = 0, padding_mode = 0, operand_names = ["input", "grid"]}}
      : (tensor<1x1x4x4xf32>, tensor<1x2x2x2xf64>) -> tensor<1x1x2x2xf32>
  return
}

func.func @no_output_size(%x: tensor<1x1x?x4xf32>) {
  // expected-remark @+1 {{aten.upsample_nearest2d.vec: for a dynamic result the kernel needs 2 `output_size` operands, and this has 0}}
  %0 = lowering.composite "aten.upsample_nearest2d.vec"(%x) body @body {version = 1 : i32,
      settings = {scale_factors = dense<2.0> : tensor<2xf64>}}
      : (tensor<1x1x?x4xf32>) -> tensor<1x1x?x8xf32>
  return
}

// These composites have no users, so one body does for all.
func.func private @body() {
  return
}
