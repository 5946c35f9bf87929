// Attention, one register tile of queries at a time. Only that tile's scores
// exist at once, in the thread's scratch.

#include "cpu/Emitters.h"

#include "cpu/Scores.h"
#include "cpu/Tile.h"
#include "emit/LongLoops.h"
#include "support/Attention.h"

namespace mlir::lowering {

namespace {

class Attention {
public:
  Attention(Code &code, Elements &elements, AttentionOp op,
            TileScheduleAttr schedule)
      : code(code), b(code.b), elements(elements), op(op), tile(code, schedule),
        scores(code, elements, op, schedule), lanes(schedule.getLanes()),
        group(schedule.getGroup()),
        keyPanels(code.indices.divideCeil(scores.keys, tile.columns)),
        valuePanels(code.indices.divideCeil(scores.valueWidth, tile.columns)) {}

  /// Computes nothing if `runs` is 0 and not 1.
  void emit(const Index &runs) {
    Index keyFloats = keyPanels * scores.keyWidth * tile.columns;
    Index valueFloats = valuePanels * scores.keys * tile.columns;
    Index packed = group > 0 ? keyFloats + valueFloats + kLineFloats : 0;
    Index perRow = scores.stride + tile.columns + scores.keyWidth + 1;
    auto task = [&](ArrayRef<Index> point, const Address &scratch) {
      head.assign(point.begin(), point.end() - 1);
      if (group > 0) {
        openPanels(scratch, keyFloats);
      } else {
        Index number = linearize(head, scores.heads);
        keys = elements.getAddress(op.getKey()) + number * keyFloats;
        values = elements.getAddress(op.getValue()) + number * valueFloats;
      }
      weights = scratch + packed;
      tile.scratch = weights + scores.stride * tile.rows;
      queries = tile.scratch + tile.columns * tile.rows;
      factors = queries + scores.keyWidth * tile.rows;
      tile.visitTiles(point.back(), scores.queries,
                      [&](const Index &number) { emitTile(number); });
    };
    code.parallel(join(scores.heads, tile.countBlocks(scores.queries) * runs),
                  packed + perRow * tile.rows, task);
  }

private:
  void emitTile(const Index &number) {
    pollIfLong(code, scores.keys, /*iterationsPerPoll=*/1);
    Span seen = scores.findVisible(
        llvm::map_to_vector<1>(llvm::seq(tile.rows), [&](int64_t row) {
          return getQuery(number, row);
        }));
    if (group > 0)
      packUpTo(seen.end);
    code.loop(Span::whole(tile.rows), [&](const Index &row) {
      scores.loadQuery(getQuery(number, row), queries + row * scores.keyWidth);
    });
    computeScores(seen);
    code.loop(Span::whole(tile.rows), [&](const Index &row) {
      code.store(scores.exponentiate(getQuery(number, row), seen,
                                     weights + row * scores.stride),
                 factors + row);
    });
    weighValues(number, seen);
  }

  /// The last query repeats.
  Indices getQuery(const Index &number, const Index &row) {
    Index query =
        code.indices.min(number * tile.rows + row, scores.queries - 1);
    return join(head, code.indices.pin(query, scores.queries));
  }

  /// The scratch begins with the group whose panels it has, and how many keys
  /// are in them. A thread tends to get a group's tasks one after the other.
  void openPanels(const Address &scratch, const Index &keyFloats) {
    packedCount = code.reinterpret(scratch + 1, b.getI32Type());
    keys = scratch + kLineFloats;
    values = keys + keyFloats;
    code.unlessHeld(scratch,
                    code.indices.divide(linearize(head, scores.heads), group),
                    [&] { setPackedCount(0); });
  }

  void setPackedCount(const Index &count) {
    code.store(
        arith::IndexCastOp::create(b, b.getI32Type(), code.indices.emit(count)),
        packedCount);
  }

  /// What a panel has past the last key or feature is never used.
  void packUpTo(const Index &end) {
    Index done = code.indices.getSize(arith::IndexCastOp::create(
        b, b.getIndexType(), code.load(packedCount)));
    code.loop({done, end, scores.keys}, [&](const Index &key) {
      Index panel = code.indices.divide(key, tile.columns);
      Address column =
          keys + panel * (scores.keyWidth - 1) * tile.columns + key;
      code.vectorLoop(Span::whole(scores.keyWidth), lanes, [&](const Index &i) {
        code.store(elements.get(op.getKey(), join(head, {i, key})),
                   column + i * tile.columns);
      });
      code.loop(Span::whole(valuePanels), [&](const Index &panel) {
        Span across = code.getChunk(panel, tile.columns, scores.valueWidth);
        Address row = values + (panel * scores.keys + key) * tile.columns;
        code.vectorLoop(across, lanes, [&](const Index &i) {
          code.store(elements.get(op.getValue(), join(head, {key, i})),
                     row + (i - across.begin));
        });
      });
      setPackedCount(key + 1);
    });
  }

  SmallVector<Address> getRows(const Address &first, const Index &stride) {
    return llvm::map_to_vector(llvm::seq(tile.rows), [&](int64_t row) {
      return first + stride * row;
    });
  }

  void computeScores(const Span &seen) {
    Index panels = code.indices.divideCeil(seen.end - seen.begin, tile.columns);
    code.loop(Span::whole(panels), [&](const Index &panel) {
      Index first = seen.begin + panel * tile.columns;
      Values products =
          tile.multiply(getRows(queries, scores.keyWidth),
                        keys + first * scores.keyWidth, scores.keyWidth);
      for (Value &product : products)
        product = scores.finishProduct(product);
      tile.spill(products, weights + panel * tile.columns, scores.stride);
    });
  }

  void weighValues(const Index &number, const Span &seen) {
    Index depth = seen.end - seen.begin;
    if (seen.begin != 0)
      depth = code.indices.pin(depth, scores.keys + 1);
    code.loop(Span::whole(valuePanels), [&](const Index &panel) {
      Values weighed = tile.multiply(
          getRows(weights, scores.stride),
          values + (panel * scores.keys + seen.begin) * tile.columns, depth);
      tile.drain(weighed, number, panel, scores.queries, scores.valueWidth,
                 [&](const Index &query, const Index &column, Value sum) {
                   Value factor =
                       code.load(factors + (query - number * tile.rows));
                   elements.store(op, join(head, {query, column}),
                                  combine<arith::MulFOp>(b, sum, factor));
                 });
    });
  }

  Code &code;
  ImplicitLocOpBuilder &b;
  Elements &elements;
  AttentionOp op;
  Tile tile;
  Scores scores;
  int64_t lanes, group;
  Index keyPanels, valuePanels;

  /// The current task's head, that head's panels, and the parts of the scratch.
  Indices head;
  Address keys, values, packedCount, weights, queries, factors;
};

} // namespace

void emitAttention(Code &code, Elements &elements, AttentionOp op,
                   TileScheduleAttr schedule) {
  Index isFew = 0;
  if (schedule.getGroup() > 0)
    isFew = code.isAtMost(elements.getShape(op).end()[-2],
                          countFewQueries(schedule.getGroup()));
  if (isFew != 0)
    emitFewQueries(code, elements, op, schedule, isFew);
  if (isFew != 1)
    Attention(code, elements, op, schedule).emit(1 - isFew);
}

} // namespace mlir::lowering
