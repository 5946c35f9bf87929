#ifndef LOWERING_GRAPH_NARROWFACTORS_H
#define LOWERING_GRAPH_NARROWFACTORS_H

#include "dialect/Dialect.h"

namespace mlir::lowering {

/// A tensor as the operands of the one `lowering.decode` that would give it.
struct NarrowFactor {
  Value source;
  Encoding encoding;
  Value zero = {}, scale = {};

  /// That decode, to f32.
  Value decode(ImplicitLocOpBuilder &b, bool isForTile = true) const;
};

/// Follows `tensor` back through conversions and rearrangements to narrow
/// elements, and builds the same rearrangements of those. A dequantized value
/// is taken as it was before it was rounded to f16 or bf16.
std::optional<NarrowFactor> traceFactor(Value tensor);

} // namespace mlir::lowering

#endif
