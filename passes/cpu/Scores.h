#ifndef LOWERING_CPU_SCORES_H
#define LOWERING_CPU_SCORES_H

#include "emit/Elements.h"

namespace mlir::lowering {

/// What attention does for each query around its two products, in a task's
/// scratch. A query is its whole index in the result, but for the last.
class Scores {
public:
  Scores(Code &code, Elements &elements, AttentionOp op,
         TileScheduleAttr schedule);

  /// The keys that `queries` may see, between them.
  Span findVisible(ArrayRef<Indices> queries);

  /// Writes the left factor of the scores.
  void loadQuery(ArrayRef<Index> query, const Address &to);

  /// The score, from the product of that with a key.
  Value finishProduct(Value product);

  /// Replaces the scores of the keys `span` by their weights, and what follows
  /// by zero, up to a whole number of a tile's columns. The weights are yet to
  /// be multiplied by the result.
  Value exponentiate(ArrayRef<Index> query, const Span &span,
                     const Address &scores);

  /// Sizes. `heads` is all the leading dimensions.
  Indices heads;
  Index queries, keys, keyWidth, valueWidth;
  /// Room for the scores of all keys.
  Index stride;

private:
  Value number(double value, int64_t count = 1);
  bool scalesQueries();
  Value scale(Value x);
  Index loadBound(Value bounds, ArrayRef<Index> query);
  void applyScoring(ArrayRef<Index> query, const Span &span,
                    const Address &scores);

  Code &code;
  ImplicitLocOpBuilder &b;
  Elements &elements;
  AttentionOp op;
  int64_t lanes, columns;
};

} // namespace mlir::lowering

#endif
