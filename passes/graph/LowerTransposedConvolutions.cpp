// Along a dimension with `k` taps and stride `s`, pixel `q * s + p` of the
// uncropped result sums `input[q - a] * filter[k - 1 - p - a * s]` over `a`.
// `p` is its phase. The first `k % s` phases have one tap more than the others.

#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERTRANSPOSEDCONVOLUTIONS
#include "graph/Passes.h.inc"

static bool canSplit(ConvolutionOp op) {
  auto isOne = [](int64_t step) { return step == 1; };
  RankedTensorType filter = op.getFilter().getType();
  if (op.getGroups() != 1 || !filter.hasStaticShape() ||
      filter.getNumElements() == 0 || !filter.getElementType().isF32() ||
      llvm::all_of(op.getInputDilations(), isOne) ||
      !llvm::all_of(op.getStrides(), isOne) ||
      !llvm::all_of(op.getDilations(), isOne))
    return false;
  for (auto [i, stride] : llvm::enumerate(op.getInputDilations())) {
    int64_t taps = filter.getDimSize(op.getFilterOrder()[i]);
    if (taps < stride || op.getLow()[i] >= taps || op.getHigh()[i] < 0)
      return false;
  }
  return true;
}

namespace {

/// Neighbouring phases of one dimension that have equally many taps.
struct Phases {
  int64_t first, count, taps;
};

class Splitter {
public:
  Splitter(ImplicitLocOpBuilder &b, ConvolutionOp op)
      : b(b), op(op), strides(op.getInputDilations()),
        spatial(int64_t(strides.size())),
        input(createTranspose(b, op.getInput(), op.getInputOrder())),
        filter(createTranspose(b, op.getFilter(), op.getFilterOrder())),
        window(typeOf(filter).getShape()), outer(getSizes(b, input)) {
    outer.pop_back();
    for (int64_t i = 0; i < spatial; ++i)
      outer[i + 1] = add(b, outer[i + 1], op.getHigh()[i] / strides[i]);
  }

  Value split() {
    return createTranspose(b, crop(interleave(computePhases({}))),
                           invertPermutationVector(op.getResultOrder()));
  }

private:
  /// `[image, q.., p.., channel]`, with all phases of the dimensions that are
  /// not `chosen` yet.
  Value computePhases(const SmallVector<Phases> &chosen) {
    auto dim = int64_t(chosen.size());
    if (dim == spatial)
      return convolve(chosen);
    int64_t stride = strides[dim], taps = window[dim] / stride,
            longer = window[dim] % stride;
    SmallVector<Value> parts;
    for (Phases phases :
         {Phases{0, longer, taps + 1}, Phases{longer, stride - longer, taps}}) {
      SmallVector<Phases> next = chosen;
      next.push_back(phases);
      if (phases.count > 0)
        parts.push_back(computePhases(next));
    }
    if (parts.size() == 1)
      return parts.front();
    Sizes sizes = getSizes(b, parts.front());
    sizes[1 + spatial + dim] = b.getIndexAttr(stride);
    RankedTensorType type = getTensorType(sizes, b.getF32Type());
    return ConcatOp::create(b, type, parts, 1 + spatial + dim,
                            getDynamicSizes(b, type, sizes));
  }

  Value convolve(ArrayRef<Phases> chosen) {
    SmallVector<int64_t> taps, channels, low, high, ones(spatial, 1);
    Input picked = {filter, {}};
    for (auto [i, phases] : llvm::enumerate(chosen)) {
      int64_t start =
          window[i] - 1 - phases.first - (phases.taps - 1) * strides[i];
      picked.index.push_back(b.getAffineDimExpr(i) * strides[i] + start -
                             b.getAffineDimExpr(spatial + 1 + i));
      taps.push_back(phases.taps);
      channels.push_back(phases.count);
      low.push_back(phases.taps - 1);
      high.push_back(op.getHigh()[i] / strides[i]);
    }
    picked.index.append(
        {b.getAffineDimExpr(spatial), b.getAffineDimExpr(2 * spatial + 1)});
    taps.push_back(window[spatial]);
    channels.push_back(window.back());
    int64_t merged = llvm::product_of(channels);
    Sizes depth = getAsIndexOpFoldResult(b.getContext(), taps);
    Value weights =
        createReshape(b, createView(b, extend(depth, channels), picked),
                      extend(depth, merged));

    auto order = llvm::to_vector(llvm::seq(spatial + 2));
    Sizes sizes = extend(outer, merged);
    Value result = ConvolutionOp::create(
        b, getTensorType(sizes, b.getF32Type()), input, weights, order, order,
        order, ones, low, high, ones, ones, /*groups=*/1);
    return createReshape(b, result, extend(outer, channels));
  }

  Value interleave(Value phases) {
    SmallVector<int64_t> order = {0};
    Sizes sizes = extend(outer, window.back());
    for (int64_t i = 0; i < spatial; ++i) {
      order.append({1 + i, 1 + spatial + i});
      sizes[i + 1] = multiply(b, sizes[i + 1], strides[i]);
    }
    order.push_back(1 + 2 * spatial);
    return createReshape(b, createTranspose(b, phases, order), sizes);
  }

  Value crop(Value whole) {
    Sizes sizes = getSizes(b, input), offsets(spatial + 2, b.getIndexAttr(0));
    sizes.back() = b.getIndexAttr(window.back());
    for (int64_t i = 0; i < spatial; ++i) {
      int64_t skipped = window[i] - 1 - op.getLow()[i];
      offsets[i + 1] = b.getIndexAttr(skipped);
      sizes[i + 1] = add(b, multiply(b, sizes[i + 1], strides[i]),
                         op.getHigh()[i] + 1 - strides[i] - skipped);
    }
    RankedTensorType type = getTensorType(sizes, b.getF32Type());
    return SliceOp::create(b, type, whole, toValues(b, offsets),
                           toValues(b, Sizes(spatial + 2, b.getIndexAttr(1))),
                           getDynamicSizes(b, type, sizes));
  }

  Sizes extend(Sizes sizes, ArrayRef<int64_t> more) {
    sizes.append(getAsIndexOpFoldResult(b.getContext(), more));
    return sizes;
  }

  ImplicitLocOpBuilder &b;
  ConvolutionOp op;
  ArrayRef<int64_t> strides;
  int64_t spatial;
  /// `[image, pixel.., in]` and `[tap.., in, out]`.
  Value input, filter;
  ArrayRef<int64_t> window;
  /// The sizes of `[image, q..]`.
  Sizes outer;
};

struct LowerTransposedConvolutions
    : impl::LowerTransposedConvolutionsBase<LowerTransposedConvolutions> {
  void runOnOperation() override {
    getOperation().walk([](ConvolutionOp op) {
      ImplicitLocOpBuilder b(op.getLoc(), op);
      if (canSplit(op))
        replaceOp(b, op, Splitter(b, op).split());
    });
  }
};

} // namespace

} // namespace mlir::lowering
