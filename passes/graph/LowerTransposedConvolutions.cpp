// Along a dimension with `k` taps and stride `s`, pixel `q * s + p` of the
// uncropped result sums `input[q - a] * filter[k - 1 - p - a * s]` over `a`.
// `p` is its phase. The first `k % s` phases have one tap more than the others.

#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "support/Builders.h"
#include "support/Declines.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERTRANSPOSEDCONVOLUTIONS
#include "graph/Passes.h.inc"

static bool areOnes(ArrayRef<int64_t> steps) {
  return llvm::all_of(steps, [](int64_t step) { return step == 1; });
}

/// Why `op` cannot be split into phases, or nothing if it can. What PyTorch
/// calls its stride is the input's dilation.
static std::string findSplitMisfit(ConvolutionOp op) {
  constexpr StringLiteral kKernel = "the kernel that skips the stride's zeros";
  RankedTensorType filter = op.getFilter().getType();
  if (op.getGroups() != 1)
    return llvm::formatv("{0} takes groups=1, and this has groups={1}", kKernel,
                         op.getGroups());
  if (!filter.hasStaticShape() || filter.getNumElements() == 0)
    return llvm::formatv(
        "{0} needs a static, nonempty weight, and this has the shape {1}",
        kKernel, describeSizes(filter.getShape()));
  if (!areOnes(op.getStrides()))
    return llvm::formatv(
        "{0} computes every window, and this has the window strides {1}",
        kKernel, describeSizes(op.getStrides()));
  if (!areOnes(op.getDilations()))
    return llvm::formatv("{0} takes dilation=1, and this has dilation={1}",
                         kKernel, describeSizes(op.getDilations()));
  for (auto [i, stride] : llvm::enumerate(op.getInputDilations())) {
    int64_t taps = filter.getDimSize(op.getFilterOrder()[i]);
    if (taps < stride)
      return llvm::formatv(
          "{0} needs kernel_size >= stride, and this has {1} and {2}", kKernel,
          taps, stride);
    if (op.getLow()[i] >= taps || op.getHigh()[i] < 0)
      return llvm::formatv("{0} needs padding from 0 to kernel_size - 1 = {1}, "
                           "and this crops {2} before and {3} after",
                           kKernel, taps - 1, taps - 1 - op.getLow()[i],
                           taps - 1 - op.getHigh()[i]);
  }
  return findTypeMisfit(kKernel, filter);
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
    Declines declines(getOperation());
    getOperation().walk([&](ConvolutionOp op) {
      if (areOnes(op.getInputDilations()))
        return;
      if (std::string misfit = findSplitMisfit(op); !misfit.empty())
        return declines.add(op.getLoc(), "transposed convolution", misfit);
      ImplicitLocOpBuilder b(op.getLoc(), op);
      replaceOp(b, op, Splitter(b, op).split());
    });
  }
};

} // namespace

} // namespace mlir::lowering
