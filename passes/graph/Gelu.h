#ifndef LOWERING_GRAPH_GELU_H
#define LOWERING_GRAPH_GELU_H

#include "mlir/IR/Builders.h"

namespace mlir::lowering {

/// PyTorch's `gelu` of the f32 scalar `x`, or its approximation by `tanh`.
Value createGelu(ImplicitLocOpBuilder &b, Value x, bool useTanh);

} // namespace mlir::lowering

#endif
