#include "cpu/Scores.h"

#include "emit/Reducer.h"
#include "emit/Scoring.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/SmallFloats.h"

namespace mlir::lowering {

Scores::Scores(Code &code, Elements &elements, AttentionOp op,
               TileScheduleAttr schedule)
    : heads(elements.getShape(op)), code(code), b(code.b), elements(elements),
      op(op), lanes(schedule.getLanes()), columns(schedule.getColumns()) {
  valueWidth = heads.pop_back_val();
  queries = heads.pop_back_val();
  keyWidth = elements.getShape(op.getQuery()).back();
  keys = ArrayRef(elements.getShape(op.getValue())).drop_back().back();
  stride = code.indices.divideCeil(keys, columns) * columns;
}

Index Scores::loadBound(Value bounds, ArrayRef<Index> query) {
  Indices index(query);
  for (auto [position, size] :
       llvm::zip_equal(index, typeOf(bounds).getShape()))
    if (size == 1)
      position = 0;
  return code.indices.getSize(arith::IndexCastOp::create(
      b, b.getIndexType(), elements.get(bounds, index)));
}

Span Scores::findVisible(ArrayRef<Indices> queries) {
  IndexBuilder &indices = code.indices;
  Span span = Span::whole(keys);
  if (op.getCausal())
    span.end =
        indices.pin(indices.min(queries.back().back() + 1, keys), keys + 1);
  ValueRange bounds = op.getVisibleKeys();
  if (bounds.empty())
    return span;
  Value last = indices.emit(0);
  for (const Indices &query : queries)
    last = b.createOrFold<arith::MaxSIOp>(
        last, indices.emit(loadBound(bounds[1], query)));
  span.end =
      indices.pin(indices.min(indices.getSize(last), span.end), keys + 1);
  Index first = span.end;
  for (const Indices &query : queries)
    first =
        indices.pin(indices.min(first, loadBound(bounds[0], query)), keys + 1);
  span.begin = indices.pin(indices.divide(first, columns), keys + 1) * columns;
  return span;
}

Value Scores::number(double value, int64_t count) {
  return createFloat(b, withLanes(b.getF32Type(), count), value);
}

/// Queries are fewer than scores, but a large scale could make one overflow.
bool Scores::scalesQueries() {
  return std::abs(op.getScale().convertToDouble()) <= 1;
}

Value Scores::scale(Value x) {
  return combine<arith::MulFOp>(b, x, number(op.getScale().convertToDouble()));
}

void Scores::loadQuery(ArrayRef<Index> query, const Address &to) {
  code.vectorLoop(Span::whole(keyWidth), lanes, [&](const Index &i) {
    Value x = elements.get(op.getQuery(), join(query, i));
    code.store(scalesQueries() ? scale(x) : x, to + i);
  });
}

Value Scores::finishProduct(Value product) {
  return scalesQueries() ? product : scale(product);
}

void Scores::applyScoring(ArrayRef<Index> query, const Span &span,
                          const Address &scores) {
  IndexBuilder &indices = code.indices;
  auto visit = [&](const Index &i) {
    code.store(computeScore(code, elements, op, join(query, span.begin + i),
                            [&] { return code.load(scores + i); }),
               scores + i);
  };
  auto bounded = [&](const Index &count) {
    return count.getConstant() ? count : indices.pin(count, keys + 1);
  };
  Index count = span.end - span.begin;
  if (op.getScoring().empty())
    return code.vectorLoop(Span::whole(bounded(count)), lanes, visit);

  // A region is a long chain of steps, so several vectors go through it side by
  // side. They pass the span's end, but read no term past the last key.
  count = indices.divideCeil(count, columns) * columns;
  bool hasTerms = !op.getTerms().empty();
  if (hasTerms)
    count = bounded(indices.min(count, keys - span.begin));
  Index whole = indices.divide(count, columns);
  code.loop(Span::whole(whole), [&](const Index &i) {
    visit(i * columns + indices.getLaneNumber(columns));
  });
  if (hasTerms)
    code.vectorLoop({whole * columns, count, count}, lanes, visit);
}

Value Scores::exponentiate(ArrayRef<Index> query, const Span &span,
                           const Address &scores) {
  if (hasScoring(op))
    applyScoring(query, span, scores);
  Index end = span.end;
  if (op.getCausal())
    end = code.indices.pin(code.indices.min(query.back() + 1, end), keys + 1);
  Index seen = end - span.begin;
  Index vectors = code.indices.divideCeil(span.end - span.begin, columns);
  Index lane = code.indices.getLaneNumber(columns);
  auto reduce = [&](Reducer::Kind kind,
                    function_ref<Value(const Address &)> getTerm) {
    Reducer reducer(code, kind, b.getF32Type(), columns);
    auto step = [&](const Index &i, ValueRange carried) -> Values {
      return {reducer.add(carried[0], getTerm(scores + (i * columns + lane)),
                          columns)};
    };
    return reducer.finish(
        code.loop(Span::whole(vectors), reducer.start(), step)[0]);
  };

  if (seen != vectors * columns) {
    Index shown =
        code.indices.pin(end - code.indices.min(span.begin, end), keys + 1);
    Span tail{code.indices.divide(shown, columns), vectors, keys};
    code.loop(tail, [&](const Index &i) {
      Value isSeen = vector::CreateMaskOp::create(
          b, VectorType::get(columns, b.getI1Type()),
          code.indices.emit(seen - i * columns));
      Address at = scores + (i * columns + lane);
      code.store(arith::SelectOp::create(b, isSeen, code.load(at),
                                         number(-INFINITY, columns)),
                 at);
    });
  }
  Value largest = reduce(Reducer::Kind::maximumf,
                         [&](const Address &at) { return code.load(at); });
  Value sink = op.getSinks() ? elements.get(op.getSinks(), query) : Value();
  if (sink)
    largest = arith::MaximumFOp::create(b, largest, sink);
  Value allMasked = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, largest,
                                          number(-INFINITY));
  largest = arith::SelectOp::create(b, allMasked, number(0), largest);
  auto power = [&](Value score) -> Value {
    return math::ExpOp::create(b, combine<arith::SubFOp>(b, score, largest));
  };
  Value sum = reduce(Reducer::Kind::addf, [&](const Address &at) {
    Value weight = power(code.load(at));
    code.store(weight, at);
    return weight;
  });
  if (sink)
    sum = arith::AddFOp::create(b, sum, power(sink));
  Value inverse = arith::DivFOp::create(b, number(1), sum);
  Value factor = arith::SelectOp::create(b, allMasked, number(0), inverse);
  std::optional<Type> half = op.getWeights();
  if (!half)
    return factor;
  code.loop(Span::whole(vectors), [&](const Index &i) {
    Address at = scores + (i * columns + lane);
    Value weight = combine<arith::MulFOp>(b, code.load(at), factor);
    code.store(roundTo(b, weight, *half), at);
  });
  return number(1);
}

} // namespace mlir::lowering
