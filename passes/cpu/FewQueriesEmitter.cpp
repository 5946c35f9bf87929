// Attention for few queries, as in decoding, which waits for its keys and
// values. A task takes one query of each head in a group. It reads the keys and
// then the values from memory once, in order, a block at a time.

#include "cpu/Emitters.h"

#include "cpu/Scores.h"
#include "emit/LongLoops.h"
#include "support/Builders.h"

namespace mlir::lowering {

/// The values of so many keys stay in the first cache for all of a group.
constexpr int64_t kValueBlock = 32;

/// So many vectors of sums hide an FMA's latency.
constexpr int64_t kChains = 8;

/// Lane `i` of the result is the sum of the lanes of `vectors[i]`.
static Value sumEach(ImplicitLocOpBuilder &b, Values vectors) {
  auto lanes = int64_t(vectors.size());
  for (int64_t bit = 1; bit < lanes; bit *= 2) {
    SmallVector<int64_t> own, partner;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      int64_t source = lane & bit ? lanes : 0;
      own.push_back(source + lane);
      partner.push_back(source + (lane ^ bit));
    }
    for (int64_t i = 0; i < lanes; i += 2 * bit) {
      Value x = vectors[i], y = vectors[i + bit];
      Value kept = vector::ShuffleOp::create(b, x, y, own);
      vectors[i] = arith::AddFOp::create(
          b, kept, vector::ShuffleOp::create(b, x, y, partner));
    }
  }
  return vectors.front();
}

namespace {

class FewQueries {
public:
  FewQueries(Code &code, Elements &elements, AttentionOp op,
             TileScheduleAttr schedule)
      : code(code), b(code.b), elements(elements), op(op),
        scores(code, elements, op, schedule), lanes(schedule.getLanes()),
        group(schedule.getGroup()) {}

  void emit(const Index &runs) {
    Indices grid = join(scores.heads, scores.queries * runs);
    if (group > 1)
      grid.end()[-2] = code.indices.divide(scores.heads.back(), group);
    Index perRow = scores.stride + scores.keyWidth + scores.valueWidth + 1;
    code.parallel(grid, perRow * group,
                  [&](ArrayRef<Index> point, const Address &scratch) {
                    first.assign(point.begin(), point.end());
                    if (group > 1)
                      first.end()[-2] = first.end()[-2] * group;
                    weights = scratch;
                    queries = weights + scores.stride * group;
                    sums = queries + scores.keyWidth * group;
                    factors = sums + scores.valueWidth * group;
                    emitTask();
                  });
  }

private:
  void emitTask() {
    Span seen = scores.findVisible(llvm::map_to_vector<1>(
        llvm::seq(group), [&](int64_t row) { return getQuery(row); }));
    visitRows([&](const Index &row) {
      scores.loadQuery(getQuery(row), queries + row * scores.keyWidth);
    });
    computeScores(seen);
    visitRows([&](const Index &row) {
      code.store(scores.exponentiate(getQuery(row), seen,
                                     weights + row * scores.stride),
                 factors + row);
    });
    weighValues(seen);
    visitRows([&](const Index &row) {
      Value factor = code.load(factors + row);
      code.vectorLoop(
          Span::whole(scores.valueWidth), lanes, [&](const Index &i) {
            Value sum = code.load(sums + (row * scores.valueWidth + i));
            elements.store(op, join(getQuery(row), i),
                           combine<arith::MulFOp>(b, sum, factor));
          });
    });
  }

  void visitRows(Code::Visit visit) { code.loop(Span::whole(group), visit); }

  Indices getQuery(const Index &row) {
    Indices query = first;
    if (group > 1)
      query.end()[-2] = query.end()[-2] + row;
    return query;
  }

  Value getShared(Value matrices, const Index &row, const Index &column) {
    return elements.get(matrices,
                        join(ArrayRef(first).drop_back(), {row, column}));
  }

  Value createZeros(int64_t count) {
    return createFloat(b, withLanes(b.getF32Type(), count), 0);
  }

  /// Adds `x * y` to `sum`, which may have more lanes.
  Value addProduct(Value sum, Value x, Value y) {
    int64_t count = countLanes(x), all = countLanes(sum);
    if (count == all)
      return createMultiplyAdd(b, x, spread(b, y, all), sum);
    Values terms = splitLanes(b, combine<arith::MulFOp>(b, x, y));
    terms.resize(all, createZeros(1));
    return arith::AddFOp::create(b, sum, joinLanes(b, terms));
  }

  /// A vector of scores at a time, for which the last key repeats.
  void computeScores(const Span &seen) {
    Index blocks = code.indices.divideCeil(seen.end - seen.begin, lanes);
    code.loop(Span::whole(blocks), [&](const Index &block) {
      pollIfLong(code, scores.keys);
      Indices keys;
      for (int64_t lane = 0; lane < lanes; ++lane)
        keys.push_back(code.indices.pin(
            code.indices.min(seen.begin + block * lanes + lane, seen.end - 1),
            scores.keys));
      visitRows([&](const Index &row) {
        auto step = [&](const Index &i, ValueRange partial) {
          Value query = code.load(queries + (row * scores.keyWidth + i));
          Values next;
          for (auto [key, sum] : llvm::zip_equal(keys, partial))
            next.push_back(
                addProduct(sum, query, getShared(op.getKey(), i, key)));
          return next;
        };
        Values partial =
            code.vectorLoop(Span::whole(scores.keyWidth), lanes,
                            Values(lanes, createZeros(lanes)), step);
        code.store(scores.finishProduct(sumEach(b, partial)),
                   weights + (row * scores.stride + block * lanes +
                              code.indices.getLaneNumber(lanes)));
      });
    });
  }

  void weighValues(const Span &seen) {
    code.vectorLoop(
        Span::whole(scores.valueWidth * group), lanes,
        [&](const Index &i) { code.store(createZeros(1), sums + i); });
    Index count = code.indices.pin(seen.end - seen.begin, scores.keys + 1);
    Index blocks = code.indices.divideCeil(count, kValueBlock);
    code.loop(Span::whole(blocks), [&](const Index &block) {
      pollIfLong(code, scores.keys);
      Span keys = code.getChunk(block, kValueBlock, count);
      visitRows([&](const Index &row) {
        code.vectorLoop(
            Span::whole(scores.valueWidth), lanes * kChains,
            [&](const Index &i) { addBlock(row, seen.begin, keys, i); });
      });
    });
  }

  /// `keys` count from `skipped`.
  void addBlock(const Index &row, const Index &skipped, const Span &keys,
                const Index &features) {
    int64_t count = features.getLanes();
    auto step = [&](const Index &key, ValueRange sum) -> Values {
      Value weight = code.load(weights + (row * scores.stride + key));
      Value value = getShared(op.getValue(), skipped + key, features);
      return {addProduct(sum[0], spread(b, value, count), weight)};
    };
    Value sum = code.loop(keys, createZeros(count), step)[0];
    Address total = sums + (row * scores.valueWidth + features);
    code.store(arith::AddFOp::create(b, code.load(total), sum), total);
  }

  Code &code;
  ImplicitLocOpBuilder &b;
  Elements &elements;
  AttentionOp op;
  Scores scores;
  int64_t lanes, group;

  /// The task's query in the group's first head, and the parts of its scratch.
  Indices first;
  Address weights, queries, sums, factors;
};

} // namespace

void emitFewQueries(Code &code, Elements &elements, AttentionOp op,
                    TileScheduleAttr schedule, const Index &runs) {
  FewQueries(code, elements, op, schedule).emit(runs);
}

} // namespace mlir::lowering
