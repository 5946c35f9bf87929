// RUN: lowering-opt %s --lowering-expand-composites --lowering-report-declines --verify-diagnostics -o /dev/null

// The type is no reason to decline.
func.func @covered(%x: tensor<8xbf16>) {
  %0 = lowering.composite "aten.gelu.default"(%x) body @body {version = 1 : i32}
      : (tensor<8xbf16>) -> tensor<8xbf16>
  return
}

func.func @softmax_dim(%x: tensor<2x8xf16>) {
  // expected-remark @+1 {{aten.softmax.int: the kernel works along the last dimension}}
  %0 = lowering.composite "aten.softmax.int"(%x) body @body {version = 1 : i32,
      settings = {dim = 0}}
      : (tensor<2x8xf16>) -> tensor<2x8xf16>
  return
}

// These composites have no users, so one body does for all.
func.func private @body() {
  return
}
