// Attention in one launch. A block takes a tile of queries past the keys, a
// tile at a time, and rescales its sums whenever a row's largest score rises.
// Scores never leave the block. Weights are rounded to the factors' type before
// their sum is known, and not after it, whatever the op's `weights` says.

#include "gpu/Mappers.h"

#include "emit/Rows.h"
#include "emit/Scoring.h"
#include "gpu/Accumulators.h"
#include "gpu/ThreadGroup.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

namespace {

/// What a thread carries from one tile of keys to the next.
struct Progress {
  /// For each of its rows: the largest score, and its part of the weights' sum.
  Values largest, totals;
  Values sums;

  Values flatten() const {
    return llvm::to_vector(llvm::concat<const Value>(largest, totals, sums));
  }

  static Progress from(ValueRange flat, size_t rows) {
    return {flat.take_front(rows), flat.slice(rows, rows),
            flat.drop_front(2 * rows)};
  }
};

class AttentionBlock {
public:
  /// `point` is the head, the tile of the values' features and that of queries.
  AttentionBlock(ThreadBlock &block, Elements &elements, AttentionOp op,
                 BlockScheduleAttr schedule, ArrayRef<Index> point)
      : code(block.code), b(code.b), block(block), elements(elements), op(op),
        schedule(schedule), precision(op, schedule), depth(schedule.getDepth()),
        head(point.drop_back(2)), top(point.back() * schedule.getRows()),
        left(point.end()[-2] * depth), queries(elements.getShape(op).end()[-2]),
        keys(elements.getShape(op.getValue()).end()[-2]),
        steps(code.indices.divideCeil(elements.getShape(op.getQuery()).back(),
                                      depth)),
        queryTile(block, precision, schedule.getRows(), depth),
        keyTile(block, precision, depth, schedule.getColumns(),
                schedule.getTransposed()),
        weightTile(block, precision, schedule.getRows(), schedule.getColumns()),
        valueTile(block, precision, schedule.getColumns(), depth),
        scores(block, schedule, precision, keyTile),
        results(block, schedule, precision, valueTile),
        group(block, scores.groupSize) {}

  void emit() {
    if (steps == 1)
      queryTile.put(fetchQueries(0));
    Index seen =
        op.getCausal()
            ? code.indices.pin(code.indices.min(top + schedule.getRows(), keys),
                               keys + 1)
            : keys;
    size_t rows = scores.rows.size();
    Progress progress = {Values(rows, number(-INFINITY)),
                         Values(rows, number(0)), results.start()};
    if (op.getSinks())
      for (size_t row = 0; row < rows; ++row)
        progress.largest[row] = getSink(row);
    auto step = [&](const Index &tile, ValueRange before) {
      return takeKeys(tile * schedule.getColumns(),
                      Progress::from(before, rows))
          .flatten();
    };
    Index tiles = code.indices.divideCeil(seen, schedule.getColumns());
    finish(Progress::from(
        code.loop(Span::whole(tiles), progress.flatten(), step), rows));
  }

private:
  Value number(double value) { return createFloat(b, b.getF32Type(), value); }

  GlobalMatrix getRhs(Value tensor, bool isTransposed) {
    return schedule.getPacked()
               ? getPackedMatrix(code, elements, tensor, head)
               : getMatrix(code, elements, tensor, head, isTransposed);
  }

  Values fetchQueries(const Index &feature) {
    return queryTile.fetch(getMatrix(code, elements, op.getQuery(), head), top,
                           feature);
  }

  Values multiplyKeys(const Index &first) {
    auto step = [&](const Index &i, ValueRange sums) {
      Values someKeys = keyTile.fetch(getRhs(op.getKey(), keyTile.isTransposed),
                                      i * depth, first);
      // With one step, the barrier before the values has ended the tiles' use.
      if (steps != 1) {
        Values someQueries = fetchQueries(i * depth);
        block.barrier();
        queryTile.put(someQueries);
      }
      keyTile.put(someKeys);
      block.barrier();
      return scores.accumulate(sums, queryTile, keyTile);
    };
    return code.loop(Span::whole(steps), scores.start(), step);
  }

  Index clamp(const Index &index, const Index &limit) {
    return code.indices.pin(code.indices.min(index, limit - 1), limit);
  }

  Value getScore(Value product, const Index &query, const Index &key) {
    Value score = arith::MulFOp::create(
        b, product, number(op.getScale().convertToDouble()));
    if (hasScoring(op))
      score =
          computeScore(code, elements, op,
                       join(head, {clamp(query, queries), clamp(key, keys)}),
                       [&] { return score; });
    Guard isSeen = Guard(code).within(key, keys);
    if (op.getCausal())
      isSeen = isSeen.within(key, query + 1);
    return isSeen.select(score, number(-INFINITY));
  }

  Value getSink(size_t row) {
    return elements.get(op.getSinks(),
                        join(head, clamp(top + scores.rows[row], queries)));
  }

  Value isMasked(Value largest) {
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, largest,
                                 number(-INFINITY));
  }

  void scaleRow(Values &sums, size_t row, Value factor) {
    size_t count = results.columns.size();
    for (Value &sum : MutableArrayRef(sums).slice(row * count, count))
      sum = combine<arith::MulFOp>(b, sum, factor);
  }

  /// Leaves the weights of one row in shared memory.
  void weighRow(size_t row, ValueRange products, const Index &first,
                Progress &progress) {
    Values own;
    Value largest = progress.largest[row];
    for (auto [column, sum] : llvm::zip_equal(scores.columns, products)) {
      for (auto [lane, product] : llvm::enumerate(splitLanes(b, sum))) {
        own.push_back(getScore(product, top + scores.rows[row],
                               first + column + int64_t(lane)));
        largest = arith::MaximumFOp::create(b, largest, own.back());
      }
    }
    largest = group.reduce(largest, arith::AtomicRMWKind::maximumf);
    Value shift =
        arith::SelectOp::create(b, isMasked(largest), number(0), largest);
    auto power = [&](Value score) -> Value {
      return math::ExpOp::create(b, arith::SubFOp::create(b, score, shift));
    };
    Value decay = power(std::exchange(progress.largest[row], largest));
    scaleRow(progress.sums, row, decay);
    Value &total = progress.totals[row];
    total = arith::MulFOp::create(b, total, decay);
    for (Value &score : own) {
      score = power(score);
      total = arith::AddFOp::create(b, total, score);
    }
    for (auto [i, column] : llvm::enumerate(scores.columns))
      weightTile.store(
          joinLanes(b, ValueRange(own).slice(i * scores.lanes, scores.lanes)),
          scores.rows[row], column + code.indices.getLaneNumber(scores.lanes));
  }

  Progress takeKeys(const Index &first, Progress progress) {
    Values products = multiplyKeys(first);
    Values someValues =
        valueTile.fetch(getRhs(op.getValue(), false), first, left);
    size_t count = scores.columns.size();
    for (size_t row = 0; row < scores.rows.size(); ++row)
      weighRow(row, ValueRange(products).slice(row * count, count), first,
               progress);
    valueTile.put(someValues);
    block.barrier();
    progress.sums = results.accumulate(progress.sums, weightTile, valueTile);
    return progress;
  }

  void finish(Progress progress) {
    for (size_t row = 0; row < results.rows.size(); ++row) {
      Value total =
          group.reduce(progress.totals[row], arith::AtomicRMWKind::addf);
      if (op.getSinks()) {
        Value below =
            arith::SubFOp::create(b, getSink(row), progress.largest[row]);
        total = arith::AddFOp::create(b, total, math::ExpOp::create(b, below));
      }
      Value inverse = invert(b, total);
      scaleRow(progress.sums, row,
               arith::SelectOp::create(b, isMasked(progress.largest[row]),
                                       number(0), inverse));
    }
    results.drain(progress.sums, top, left, queries,
                  elements.getShape(op).back(),
                  [&](const Index &query, const Index &feature, Value sum) {
                    elements.store(op, join(head, {query, feature}), sum);
                  });
  }

  Code &code;
  ImplicitLocOpBuilder &b;
  ThreadBlock &block;
  Elements &elements;
  AttentionOp op;
  BlockScheduleAttr schedule;
  Precision precision;
  int64_t depth;
  ArrayRef<Index> head;
  /// The block's first query, and its first feature of the values.
  Index top, left;
  /// Counts. `steps` is that of the tiles across the keys' features.
  Index queries, keys, steps;
  SharedTile queryTile, keyTile, weightTile, valueTile;
  Accumulators scores, results;
  ThreadGroup group;
};

} // namespace

void mapAttention(Code &code, Elements &elements, AttentionOp op,
                  BlockScheduleAttr schedule) {
  Indices grid = elements.getShape(op);
  Index features = grid.pop_back_val(), queries = grid.pop_back_val();
  grid.push_back(code.indices.divideCeil(features, schedule.getDepth()));
  grid.push_back(code.indices.divideCeil(queries, schedule.getRows()));
  ThreadBlock::launch(
      code, grid, schedule.getThreads(),
      [&](ThreadBlock &block, ArrayRef<Index> point) {
        AttentionBlock(block, elements, op, schedule, point).emit();
      });
}

} // namespace mlir::lowering
