#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERGROUPNORMS
#include "graph/Passes.h.inc"

static Value lowerToRows(ImplicitLocOpBuilder &b, GroupNormOp op) {
  Sizes sizes = getSizes(b, op.getSource());
  auto groups = int64_t(op.getGroups());
  sizes[1] = b.getIndexAttr(op.getSource().getType().getDimSize(1) / groups);
  sizes.insert(sizes.begin() + 1, b.getIndexAttr(groups));
  return createNormalize(b, op.getSource(), sizes,
                         op.getEpsilon().convertToDouble(), /*center=*/true,
                         int64_t(sizes.size()) - 2);
}

namespace {

/// Builds statistics of the groups of a channels-last tensor. Each is
/// `[image, channel]`, so that the ops on the whole tensor load it in vectors.
class Groups {
public:
  Groups(ImplicitLocOpBuilder &b, GroupNormOp op)
      : b(b), source(op.getSource()), sizes(getSizes(b, source)),
        rank(int64_t(sizes.size())), count(int64_t(op.getGroups())),
        width(typeOf(source).getShape().back() / count) {}

  /// `finish` of each group's mean of `term`, which takes an element and those
  /// of `statistics`.
  Value average(ValueRange statistics, ElementFn term, ElementFn finish) {
    Value totals = sumGroups(sumLines(statistics, term));
    Size elements = multiply(b, product(b, getPixels()), width);
    Value divisor = toValue(b, elements);
    Input group = {totals, {getLoop(0), getLoop(1).floorDiv(width)}};
    auto divide = [&](ImplicitLocOpBuilder &b, ValueRange total) {
      Value number = arith::SIToFPOp::create(
          b, b.getF32Type(),
          arith::IndexCastOp::create(b, b.getI64Type(), divisor));
      return finish(b, Value(arith::DivFOp::create(b, total[0], number)));
    };
    return createMap(b, {sizes.front(), sizes.back()}, b.getF32Type(), group,
                     divide)
        .getResult(0);
  }

  Value map(ValueRange statistics, ElementFn compute) {
    return createMap(b, sizes, b.getF32Type(),
                     read(getLoops(b.getContext(), rank), statistics), compute)
        .getResult(0);
  }

private:
  AffineExpr getLoop(int64_t number) { return b.getAffineDimExpr(number); }
  ArrayRef<Size> getPixels() {
    return ArrayRef(sizes).drop_front().drop_back();
  }

  SmallVector<Input> read(const SmallVector<AffineExpr> &index,
                          ValueRange statistics) {
    SmallVector<Input> inputs = {{source, index}};
    for (Value statistic : statistics)
      inputs.push_back({statistic, {index.front(), index.back()}});
    return inputs;
  }

  Value sum(ArrayRef<Size> results, int64_t loops, ArrayRef<Input> inputs,
            ElementFn term) {
    linalg::GenericOp op = createReduction(
        b, results, createFloat(b, b.getF32Type(), 0), loops, inputs,
        [&](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
          return arith::AddFOp::create(b, x.back(), term(b, x.drop_back()));
        });
    setLabel(op, "group");
    return op.getResult(0);
  }

  /// Sums along the last dimension of pixels, which leaves many tasks.
  Value sumLines(ValueRange statistics, ElementFn term) {
    Sizes lines = sizes;
    lines.erase(lines.end() - 2);
    SmallVector<AffineExpr> index = getLoops(b.getContext(), rank);
    std::swap(index[rank - 2], index[rank - 1]);
    return sum(lines, 1, read(index, statistics), term);
  }

  Value sumGroups(Value lines) {
    Size groups = b.getIndexAttr(count);
    Value split =
        createReshape(b, lines,
                      {sizes.front(), product(b, getPixels().drop_back()),
                       groups, b.getIndexAttr(width)});
    return sum({sizes.front(), groups}, 2,
               Input{split, {getLoop(0), getLoop(2), getLoop(1), getLoop(3)}},
               [](ImplicitLocOpBuilder &, ValueRange x) { return x[0]; });
  }

  ImplicitLocOpBuilder &b;
  Value source;
  Sizes sizes;
  int64_t rank, count, width;
};

} // namespace

static Value lowerToReductions(ImplicitLocOpBuilder &b, GroupNormOp op) {
  auto first = [](ImplicitLocOpBuilder &, ValueRange x) { return x[0]; };
  // Squaring after centring keeps a large mean from swamping the variance.
  auto square = [](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    Value centered = arith::SubFOp::create(b, x[0], x[1]);
    return arith::MulFOp::create(b, centered, centered);
  };
  auto invert = [&](ImplicitLocOpBuilder &b, ValueRange variance) -> Value {
    Value epsilon =
        createFloat(b, b.getF32Type(), op.getEpsilon().convertToDouble());
    return math::RsqrtOp::create(
        b, arith::AddFOp::create(b, variance[0], epsilon));
  };
  Groups groups(b, op);
  Value mean = groups.average({}, first, first);
  Value scale = groups.average(mean, square, invert);
  return groups.map({mean, scale},
                    [](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
                      return arith::MulFOp::create(
                          b, arith::SubFOp::create(b, x[0], x[1]), x[2]);
                    });
}

static Value lowerGroupNorm(ImplicitLocOpBuilder &b, GroupNormOp op) {
  return op.getChannelsLast() ? lowerToReductions(b, op) : lowerToRows(b, op);
}

namespace {
struct LowerGroupNorms : impl::LowerGroupNormsBase<LowerGroupNorms> {
  void runOnOperation() override { lowerEach(getOperation(), lowerGroupNorm); }
};
} // namespace

} // namespace mlir::lowering
