#ifndef LOWERING_EMIT_SCORING_H
#define LOWERING_EMIT_SCORING_H

#include "emit/Elements.h"

namespace mlir::lowering {

/// Whether attention's scores differ from its scaled products.
inline bool hasScoring(AttentionOp op) {
  return !op.getTerms().empty() || !op.getScoring().empty();
}

/// The score at `index`, where `getProduct` gives the scaled product.
inline Value computeScore(Code &code, Elements &elements, AttentionOp op,
                          ArrayRef<Index> index,
                          function_ref<Value()> getProduct) {
  Values scalars = llvm::map_to_vector(
      op.getTerms(), [&](Value term) { return elements.get(term, index); });
  scalars.insert(scalars.begin(), getProduct());
  if (op.getScoring().empty())
    return combine<arith::AddFOp>(code.b, scalars[0], scalars[1]);
  return elements.apply(op.getScoring().front(), scalars);
}

} // namespace mlir::lowering

#endif
