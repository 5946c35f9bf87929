// Softmax and the norms, with a thread group for each row.

#include "gpu/Mappers.h"

#include "emit/Reducer.h"
#include "emit/Rows.h"
#include "gpu/ThreadGroup.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"
#include "support/Kernels.h"

namespace mlir::lowering {

constexpr int64_t kMostHeldElements = 32;

namespace {

/// One thread's part of a row. A short part stays in registers, and a long one
/// is read again in each pass.
class RowPart {
public:
  using Map = function_ref<Value(Value)>;

  RowPart(ThreadBlock &block, ThreadGroup &group, Elements &elements,
          Operation *root, ArrayRef<Index> outer, int64_t lanes,
          const Guard &isReal)
      : b(block.code.b), code(block.code), block(block), group(group),
        elements(elements), root(root), outer(outer), lanes(lanes),
        isReal(isReal), row(ArrayRef(elements.getShape(root->getResult(0)))
                                .drop_front(outer.size())),
        length(product(row)), vectors(code.indices.divide(length, lanes)) {
    std::optional<int64_t> count = vectors.getConstant();
    if (!count || *count * lanes > kMostHeldElements * group.size)
      return;
    for (int64_t first = 0; first < *count; first += group.size)
      held.push_back(read(code.indices.pin(
          code.indices.min(group.member + first, vectors - 1), vectors)));
  }

  Value reduce(Reducer::Kind kind, Map term) {
    Type f32 = b.getF32Type();
    Reducer reducer(
        code, kind, f32, lanes,
        Reducer::needsMoreBits(kind, f32,
                               code.indices.divideCeil(vectors, group.size)));
    Values part =
        visit(reducer.start(),
              [&](const Index &, Value x, ValueRange sofar) -> Values {
                return {reducer.add(sofar[0], term(x), lanes)};
              });
    return group.reduce(reducer.finish(part[0]), kind);
  }

  Value mean(Map term) {
    return divideByLength(code, reduce(Reducer::Kind::addf, term), length);
  }

  void store(Map result) {
    isReal.run([&] {
      visit({}, [&](const Index &vector, Value x, ValueRange) {
        elements.store(root, locate(vector), result(x));
        return Values();
      });
    });
  }

  ImplicitLocOpBuilder &b;

private:
  Indices locate(const Index &vector) {
    return join(outer,
                code.indices.delinearize(
                    vector * lanes + code.indices.getLaneNumber(lanes), row));
  }

  Value read(const Index &vector) {
    return elements.get(root->getOperand(0), locate(vector));
  }

  Values visit(ValueRange carried,
               function_ref<Values(const Index &, Value, ValueRange)> step) {
    if (held.empty())
      return block.strideLoop(group.member, vectors, group.size, carried,
                              [&](const Index &vector, ValueRange sofar) {
                                return step(vector, read(vector), sofar);
                              });
    Values sofar = carried;
    for (size_t i = 0; i < held.size(); ++i) {
      Index vector = group.member + int64_t(i) * group.size;
      sofar = Guard(code)
                  .within(vector, vectors)
                  .choose(
                      [&] {
                        return step(code.indices.pin(vector, vectors), held[i],
                                    sofar);
                      },
                      sofar);
    }
    return sofar;
  }

  Code &code;
  ThreadBlock &block;
  ThreadGroup &group;
  Elements &elements;
  Operation *root;
  ArrayRef<Index> outer;
  int64_t lanes;
  const Guard &isReal;
  Indices row;
  Index length, vectors;
  Values held;
};

} // namespace

static void mapSoftmax(RowPart &row, SoftmaxOp op) {
  ImplicitLocOpBuilder &b = row.b;
  Value largest =
      row.reduce(Reducer::Kind::maximumf, [](Value x) { return x; });
  auto shift = [&](Value x) { return combine<arith::SubFOp>(b, x, largest); };
  auto power = [&](Value x) -> Value {
    return math::ExpOp::create(b, shift(x));
  };
  Value sum = row.reduce(Reducer::Kind::addf, power);
  if (op.getLog()) {
    Value logarithm = math::LogOp::create(b, sum);
    return row.store([&](Value x) {
      return combine<arith::SubFOp>(b, shift(x), logarithm);
    });
  }
  Value factor = invert(b, sum);
  row.store(
      [&](Value x) { return combine<arith::MulFOp>(b, power(x), factor); });
}

static void mapNormalize(RowPart &row, NormalizeOp op) {
  ImplicitLocOpBuilder &b = row.b;
  // Squaring after centring keeps a large mean from swamping the variance.
  Value mean = op.getCenter() ? row.mean([](Value x) { return x; }) : Value();
  auto center = [&](Value x) {
    return mean ? combine<arith::SubFOp>(b, x, mean) : x;
  };
  Value variance = row.mean([&](Value x) -> Value {
    Value deviation = center(x);
    return arith::MulFOp::create(b, deviation, deviation);
  });
  Value factor = invertDeviation(b, op, variance);
  row.store(
      [&](Value x) { return combine<arith::MulFOp>(b, center(x), factor); });
}

void mapRows(Code &code, Elements &elements, Operation *root,
             ThreadScheduleAttr schedule) {
  Indices shape = elements.getShape(root->getResult(0));
  launchGroups(code, ArrayRef(shape).drop_back(getRowRank(root)), schedule,
               [&](ThreadBlock &block, ThreadGroup &group,
                   ArrayRef<Index> outer, const Index &, const Guard &isReal) {
                 RowPart row(block, group, elements, root, outer,
                             schedule.getLanes(), isReal);
                 if (auto softmax = dyn_cast<SoftmaxOp>(root))
                   mapSoftmax(row, softmax);
                 else
                   mapNormalize(row, cast<NormalizeOp>(root));
               });
}

} // namespace mlir::lowering
