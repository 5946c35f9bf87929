#include "graph/ResizeTables.h"

#include "graph/ResizeTaps.h"

namespace mlir::lowering {

/// A map over `[tap, position]`, or over positions alone.
static Value createTable(ImplicitLocOpBuilder &b, ArrayRef<Size> sizes,
                         Type type, ArrayRef<Input> inputs, ElementFn entry) {
  linalg::GenericOp table = createMap(b, sizes, type, inputs, entry);
  setLabel(table, "taps");
  return table.getResult(0);
}

namespace {
/// Builds the tables of one axis.
struct Tabulator {
  Value tabulate(ArrayRef<Size> taps, Type type,
                 function_ref<Value(ResizeTaps &)> entry) {
    Sizes sizes(taps);
    sizes.push_back(positions);
    return createTable(
        b, sizes, type, {}, [&](ImplicitLocOpBuilder &b, ValueRange) {
          ResizeTaps at(b, op, axis, linalg::IndexOp::create(b, taps.size()));
          return at.convert(entry(at), type);
        });
  }

  ResizeTables interpolate();
  ResizeTables filter();
  Size boundFilterTaps();
  void encode(ResizeTables &tables);

  ImplicitLocOpBuilder &b;
  ResizeOp op;
  size_t axis;
  Size positions = getSizes(b, op)[op.getAxes()[axis]];
  Type real = ResizeTaps::getRealType(op);
};
} // namespace

/// At an edge, several taps read one pixel. For bytes, eager adds up their
/// weights before it rounds them. The first of them gets that sum here.
static Value mergeWeights(ResizeTaps &at, int64_t taps) {
  Value tap = at.loop(0), own = at.getIndex(tap), sum = at.number(0);
  for (int64_t other = 0; other < taps; ++other)
    sum = at.select(at.isEqual(at.getIndex(at.index(other)), own),
                    at.plus(sum, at.getWeight(at.index(other))), sum);
  Value repeats =
      at.both(at.isLess(at.index(0), tap),
              at.isEqual(at.getIndex(at.minus(tap, at.index(1))), own));
  return at.select(repeats, at.number(0), sum);
}

ResizeTables Tabulator::interpolate() {
  int64_t taps = countTaps(op.getMode());
  Size rows = b.getIndexAttr(taps);
  ResizeTables tables;
  tables.indices = tabulate(rows, b.getI32Type(), [](ResizeTaps &at) {
    return at.getIndex(at.loop(0));
  });
  if (taps > 1)
    tables.weights = tabulate(rows, real, [&](ResizeTaps &at) {
      return isInFixedPoint(op) ? mergeWeights(at, taps)
                                : at.getWeight(at.loop(0));
    });
  return tables;
}

/// An even number that no position's taps exceed. A given scale is at least the
/// ratio of the sizes, since the result's size is rounded down.
Size Tabulator::boundFilterTaps() {
  Value from = toValue(b, getSizes(b, op.getSource())[op.getAxes()[axis]]);
  Value one = arith::ConstantIndexOp::create(b, 1);
  Value steps = b.createOrFold<arith::MaxSIOp>(
      toValue(b, add(b, positions, op.getAlignCorners() ? -1 : 0)), one);
  Size widest = multiply(
      b, getAsOpFoldResult(b.createOrFold<arith::MaxSIOp>(from, steps)),
      countTaps(op.getMode()));
  Value taps = b.createOrFold<arith::DivUIOp>(toValue(b, widest), steps);
  return multiply(b, divideCeil(b, add(b, getAsOpFoldResult(taps), 2), 2), 2);
}

ResizeTables Tabulator::filter() {
  Size taps = boundFilterTaps();
  ResizeTables tables;
  tables.indices = tabulate({b.getIndexAttr(1)}, b.getI32Type(),
                            [](ResizeTaps &at) { return at.getFirst(); });
  tables.counts = tabulate({}, b.getI32Type(), [&](ResizeTaps &at) {
    return at.atMost(at.minus(at.getEnd(), at.getFirst()), toValue(at.b, taps));
  });
  Value raw = tabulate(taps, real, [](ResizeTaps &at) {
    return at.getFilterWeight(at.loop(0));
  });
  AffineExpr first = b.getAffineDimExpr(0), second = b.getAffineDimExpr(1);
  linalg::GenericOp totals = createReduction(
      b, positions, createFloat(b, real, 0), 1, Input{raw, {second, first}},
      [](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
        return arith::AddFOp::create(b, x[1], x[0]);
      });
  setLabel(totals, "taps");
  tables.weights = createTable(
      b, {taps, positions}, real,
      {{raw, {first, second}}, {totals.getResult(0), {second}}},
      [&](ImplicitLocOpBuilder &b, ValueRange x) {
        Arithmetic a{b, real};
        return a.select(a.isEqual(x[1], a.number(0)), x[0], a.over(x[0], x[1]));
      });
  return tables;
}

/// The most bits of fraction with which every weight is below 2^15 units.
static Value countFractionBits(ImplicitLocOpBuilder &b, Value weights) {
  constexpr int kMostBits = 22, kLimit = 1 << 15;
  Type real = getElementTypeOrSelf(weights);
  linalg::GenericOp largest =
      createReduction(b, {}, createFloat(b, real, 0), 2,
                      Input{weights, getLoops(b.getContext(), 2)},
                      [](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
                        return arith::MaximumFOp::create(b, x[1], x[0]);
                      });
  setLabel(largest, "taps");
  auto count = [&](ImplicitLocOpBuilder &b, ValueRange x) {
    Arithmetic a{b, real};
    Value bits = createInteger(b, b.getI32Type(), 1);
    for (int more = 2; more <= kMostBits; ++more)
      bits = a.select(a.isLess(x[0], a.number((kLimit - 0.5) / (1 << more))),
                      createInteger(b, b.getI32Type(), more), bits);
    return bits;
  };
  return createTable(b, {}, b.getI32Type(), Input{largest.getResult(0), {}},
                     count);
}

/// Rounds the weights to 16 bits, and puts them in pairs.
void Tabulator::encode(ResizeTables &tables) {
  tables.bits = countFractionBits(b, tables.weights);
  AffineExpr pair = b.getAffineDimExpr(0), position = b.getAffineDimExpr(1);
  Input inputs[] = {{tables.weights, {pair * 2, position}},
                    {tables.weights, {pair * 2 + 1, position}},
                    {tables.bits, {}}};
  Type i32 = b.getI32Type();
  auto join = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    Arithmetic a{b, real};
    Value unit =
        a.toReal(arith::ShLIOp::create(b, createInteger(b, i32, 1), x[2]));
    auto round = [&](Value weight) {
      Value half = a.select(a.isLess(weight, a.number(0)), a.number(-0.5),
                            a.number(0.5));
      return a.convert(a.plus(a.times(weight, unit), half), i32);
    };
    Value low = a.both(round(x[0]), createInteger(b, i32, 0xffff));
    return a.plus(low, a.times(round(x[1]), createInteger(b, i32, 0x10000)));
  };
  Size pairs = divideCeil(b, getSizes(b, tables.weights).front(), 2);
  tables.weights = createTable(b, {pairs, positions}, i32, inputs, join);
}

ResizeTables tabulateAxis(ImplicitLocOpBuilder &b, ResizeOp op, size_t i) {
  Tabulator tabulator{b, op, i};
  ResizeTables tables =
      op.getAntialias() ? tabulator.filter() : tabulator.interpolate();
  if (isInFixedPoint(op))
    tabulator.encode(tables);
  return tables;
}

} // namespace mlir::lowering
