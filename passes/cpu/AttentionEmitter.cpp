// Attention, one register tile of queries at a time. Only that tile's scores
// exist at once, in the thread's scratch.

#include "cpu/Emitters.h"

#include "cpu/Tile.h"
#include "emit/LongLoops.h"
#include "emit/Reducer.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

namespace {

class Attention {
public:
  Attention(Code &code, Elements &elements, AttentionOp op,
            TileScheduleAttr schedule)
      : code(code), b(code.b), elements(elements), op(op), tile(code, schedule),
        lanes(schedule.getLanes()), heads(elements.getShape(op)) {
    valueWidth = heads.pop_back_val();
    queries = heads.pop_back_val();
    keyWidth = elements.getShape(op.getQuery()).back();
    keys = ArrayRef(elements.getShape(op.getValue())).drop_back().back();
    keyPanels = code.indices.divideCeil(keys, tile.columns);
    valuePanels = code.indices.divideCeil(valueWidth, tile.columns);
    scoreStride = keyPanels * tile.columns;
  }

  void emit() {
    Index perRow = scoreStride + tile.columns + keyWidth + 1;
    code.parallel(join(heads, tile.countBlocks(queries)), perRow * tile.rows,
                  [&](ArrayRef<Index> task, const Address &scratch) {
                    head.assign(task.begin(), task.end() - 1);
                    scores = scratch;
                    tile.scratch = scores + scoreStride * tile.rows;
                    scaledQueries = tile.scratch + tile.columns * tile.rows;
                    factors = scaledQueries + keyWidth * tile.rows;
                    tile.visitTiles(task.back(), queries,
                                    [&](const Index &n) { emitTile(n); });
                  });
  }

private:
  void emitTile(const Index &number) {
    pollIfLong(code, keys, /*iterationsPerPoll=*/1);
    Index seen = countKeysSeen(number * tile.rows + (tile.rows - 1));
    Index panels = code.indices.divideCeil(seen, tile.columns);
    visitRows(number, [&](const Index &row, const Index &query) {
      scaleQuery(row, query);
    });
    computeScores(panels);
    visitRows(number, [&](const Index &row, const Index &query) {
      if (op.getMask())
        addMask(row, query);
      exponentiate(row, countKeysSeen(query), panels * tile.columns);
    });
    weighValues(number, seen);
  }

  /// Visits each row of the tile with its query. The last query repeats.
  void visitRows(const Index &number,
                 function_ref<void(const Index &, const Index &)> visit) {
    code.loop(Span::whole(tile.rows), [&](const Index &row) {
      Index query = code.indices.min(number * tile.rows + row, queries - 1);
      visit(row, code.indices.pin(query, queries));
    });
  }

  Index countKeysSeen(const Index &query) {
    if (!op.getCausal())
      return keys;
    return code.indices.pin(code.indices.min(query + 1, keys), keys + 1);
  }

  SmallVector<Address> getRows(const Address &first, const Index &stride) {
    return llvm::map_to_vector(llvm::seq(tile.rows), [&](int64_t row) {
      return first + stride * row;
    });
  }

  Address getPanel(Value packed, const Index &panels, const Index &panel,
                   const Index &depth) {
    return elements.getAddress(packed) +
           (linearize(head, heads) * panels + panel) * depth * tile.columns;
  }

  Value number(double value, int64_t count = 1) {
    return createFloat(b, withLanes(b.getF32Type(), count), value);
  }

  /// Queries are fewer than scores, but a large scale could make one overflow.
  bool scalesQueries() {
    return std::abs(op.getScale().convertToDouble()) <= 1;
  }

  Value scale(Value x) {
    return combine<arith::MulFOp>(b, x,
                                  number(op.getScale().convertToDouble()));
  }

  void scaleQuery(const Index &row, const Index &query) {
    code.vectorLoop(Span::whole(keyWidth), lanes, [&](const Index &i) {
      Value x = elements.get(op.getQuery(), join(head, {query, i}));
      code.store(scalesQueries() ? scale(x) : x,
                 scaledQueries + (row * keyWidth + i));
    });
  }

  void computeScores(const Index &panels) {
    code.loop(Span::whole(panels), [&](const Index &panel) {
      Values products = tile.multiply(
          getRows(scaledQueries, keyWidth),
          getPanel(op.getKey(), keyPanels, panel, keyWidth), keyWidth);
      if (!scalesQueries())
        for (Value &product : products)
          product = scale(product);
      tile.spill(products, scores + panel * tile.columns, scoreStride);
    });
  }

  void addMask(const Index &row, const Index &query) {
    code.vectorLoop(Span::whole(keys), lanes, [&](const Index &key) {
      Address score = scores + (row * scoreStride + key);
      Value bias = elements.get(op.getMask(), join(head, {query, key}));
      code.store(combine<arith::AddFOp>(b, code.load(score), bias), score);
    });
  }

  /// Replaces the first `seen` scores by their powers and the rest, up to
  /// `padded`, by zero. Dividing by their sum waits until there are fewer.
  void exponentiate(const Index &row, const Index &seen, const Index &padded) {
    Address first = scores + row * scoreStride;
    Index vectors = code.indices.divide(padded, tile.columns);
    Index lane = code.indices.getLaneNumber(tile.columns);
    auto reduce = [&](Reducer::Kind kind,
                      function_ref<Value(const Index &)> replace) {
      Reducer reducer(code, kind, b.getF32Type(), tile.columns);
      auto step = [&](const Index &i, ValueRange carried) -> Values {
        Value replaced = replace(i * tile.columns);
        code.store(replaced, first + (i * tile.columns + lane));
        return {reducer.add(carried[0], replaced, tile.columns)};
      };
      return reducer.finish(
          code.loop(Span::whole(vectors), reducer.start(), step)[0]);
    };

    Value largest = reduce(Reducer::Kind::maximumf, [&](const Index &key) {
      Value score = code.load(first + (key + lane));
      if (seen == padded)
        return score;
      Value isSeen = vector::CreateMaskOp::create(
          b, VectorType::get(tile.columns, b.getI1Type()),
          code.indices.emit(seen - key));
      return arith::SelectOp::create(b, isSeen, score,
                                     number(-INFINITY, tile.columns))
          .getResult();
    });
    Value allMasked = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ,
                                            largest, number(-INFINITY));
    largest = arith::SelectOp::create(b, allMasked, number(0), largest);
    Value sum = reduce(Reducer::Kind::addf, [&](const Index &key) -> Value {
      return math::ExpOp::create(
          b,
          combine<arith::SubFOp>(b, code.load(first + (key + lane)), largest));
    });
    Value inverse = arith::DivFOp::create(b, number(1), sum);
    code.store(arith::SelectOp::create(b, allMasked, number(0), inverse),
               factors + row);
  }

  void weighValues(const Index &number, const Index &seen) {
    code.loop(Span::whole(valuePanels), [&](const Index &panel) {
      Values weighed = tile.multiply(
          getRows(scores, scoreStride),
          getPanel(op.getValue(), valuePanels, panel, keys), seen);
      tile.drain(weighed, number, panel, queries, valueWidth,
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
  int64_t lanes;

  /// Sizes. `heads` is all the leading dimensions.
  Indices heads;
  Index queries, keys, keyWidth, valueWidth, keyPanels, valuePanels,
      scoreStride;

  /// The current task's head, and the parts of its scratch.
  Indices head;
  Address scores, scaledQueries, factors;
};

} // namespace

void emitAttention(Code &code, Elements &elements, AttentionOp op,
                   TileScheduleAttr schedule) {
  Attention(code, elements, op, schedule).emit();
}

} // namespace mlir::lowering
