#include "cpu/Emitters.h"

#include "emit/LongLoops.h"
#include "emit/Reducer.h"
#include "emit/Rows.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/Kernels.h"

namespace mlir::lowering {

namespace {

/// One row of a softmax or a norm. The first pass leaves the source's elements
/// in `scratch`, so that whatever is fused into the source runs once.
struct Row {
  Code &code;
  Elements &elements;
  Operation *root;
  Indices outer, shape;
  Index length;
  int64_t lanes;
  Address scratch;

  Indices locate(const Index &i) {
    return join(outer, code.indices.delinearize(i, shape));
  }

  Value readSource(const Index &i) {
    Value x = elements.get(root->getOperand(0), locate(i));
    code.store(x, scratch + i);
    return x;
  }

  Value reduce(Reducer::Kind kind, function_ref<Value(const Index &)> term) {
    Type f32 = code.b.getF32Type();
    Index terms = code.indices.divideCeil(length, lanes);
    return Reducer(code, kind, f32, lanes,
                   Reducer::needsMoreBits(kind, f32, terms))
        .reduceRow(length, [&](const Index &i) {
          pollIfLong(code, length);
          return term(i);
        });
  }

  Value mean(function_ref<Value(const Index &)> term) {
    return divideByLength(code, reduce(Reducer::Kind::addf, term), length);
  }

  /// Stores `Op(scratch[i], operand)` for each `i`.
  template <typename Op> void finish(Value operand) {
    // An epilogue may have a factor for each channel of a group.
    Index parts = shape.size() > 1 ? shape.front() : 1;
    Index run = product(ArrayRef(shape).drop_front(shape.size() > 1));
    code.loop(Span::whole(parts), [&](const Index &part) {
      code.vectorLoop(Span::whole(run), lanes, [&](const Index &inner) {
        Index i = part * run + inner;
        elements.store(root, locate(i),
                       combine<Op>(code.b, code.load(scratch + i), operand));
      });
    });
  }
};

} // namespace

static void emitSoftmax(Row &row, SoftmaxOp op) {
  Code &code = row.code;
  ImplicitLocOpBuilder &b = code.b;
  Value largest = row.reduce(Reducer::Kind::maximumf,
                             [&](const Index &i) { return row.readSource(i); });
  Value sum = row.reduce(Reducer::Kind::addf, [&](const Index &i) {
    Value shifted =
        combine<arith::SubFOp>(b, code.load(row.scratch + i), largest);
    Value power = math::ExpOp::create(b, shifted);
    code.store(op.getLog() ? shifted : power, row.scratch + i);
    return power;
  });
  if (op.getLog())
    row.finish<arith::SubFOp>(math::LogOp::create(b, sum));
  else
    row.finish<arith::MulFOp>(invert(b, sum));
}

static void emitNormalize(Row &row, NormalizeOp op) {
  Code &code = row.code;
  ImplicitLocOpBuilder &b = code.b;
  // Squaring after centring keeps a large mean from swamping the variance.
  Value mean;
  if (op.getCenter())
    mean = row.mean([&](const Index &i) { return row.readSource(i); });
  Value variance = row.mean([&](const Index &i) -> Value {
    Value x = mean ? code.load(row.scratch + i) : row.readSource(i);
    if (mean) {
      x = combine<arith::SubFOp>(b, x, mean);
      code.store(x, row.scratch + i);
    }
    return arith::MulFOp::create(b, x, x);
  });
  row.finish<arith::MulFOp>(invertDeviation(b, op, variance));
}

void emitRows(Code &code, Elements &elements, Operation *root,
              RowScheduleAttr schedule) {
  Indices shape = elements.getShape(root->getResult(0));
  Indices inner(ArrayRef(shape).take_back(getRowRank(root)));
  shape.pop_back_n(inner.size());
  Index length = product(inner), rows = product(shape);
  int64_t rowsPerTask = schedule.getRowsPerTask();
  code.parallel(code.indices.divideCeil(rows, rowsPerTask), length,
                [&](ArrayRef<Index> task, const Address &scratch) {
                  code.loop(code.getChunk(task[0], rowsPerTask, rows),
                            [&](const Index &number) {
                              Indices outer =
                                  code.indices.delinearize(number, shape);
                              Row row = {code,
                                         elements,
                                         root,
                                         outer,
                                         inner,
                                         length,
                                         schedule.getLanes(),
                                         scratch};
                              if (auto softmax = dyn_cast<SoftmaxOp>(root))
                                emitSoftmax(row, softmax);
                              else
                                emitNormalize(row, cast<NormalizeOp>(root));
                            });
                });
}

} // namespace mlir::lowering
