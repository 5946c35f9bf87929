#ifndef LOWERING_SUPPORT_FLATDIMS_H
#define LOWERING_SUPPORT_FLATDIMS_H

#include "mlir/IR/Value.h"

namespace mlir::lowering {

/// How many trailing dimensions of `tensor` are walked as if they were one, by
/// every op in `block` that computes it from what is stored.
int64_t countFlatDims(Value tensor, Block &block);

} // namespace mlir::lowering

#endif
