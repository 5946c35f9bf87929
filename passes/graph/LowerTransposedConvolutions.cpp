// Along a dimension with stride `s` and dilation `d`, pixel `i` of the input
// and tap `j` of the reversed filter go to pixel `i * s + j * d` of the
// uncropped result. That is `q * s + p`, where `p` is the pixel's phase. Each
// tap serves one phase. Without dilation, the first `k % s` phases of `k` taps
// have one more than the others.

#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "support/Builders.h"
#include "support/Declines.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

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
  if (!filter.hasStaticShape() || filter.getNumElements() == 0)
    return llvm::formatv(
        "{0} needs a static, nonempty weight, and this has the shape {1}",
        kKernel, describeSizes(filter.getShape()));
  if (!areOnes(op.getStrides()))
    return llvm::formatv(
        "{0} computes every window, and this has the window strides {1}",
        kKernel, describeSizes(op.getStrides()));
  for (auto [i, dilation] : llvm::enumerate(op.getDilations())) {
    int64_t reach = (filter.getDimSize(op.getFilterOrder()[i]) - 1) * dilation;
    if (op.getLow()[i] > reach)
      return llvm::formatv("{0} needs a low padding of at most the window's "
                           "reach, {1}, and this has {2}",
                           kKernel, reach, op.getLow()[i]);
  }
  return filter.getElementType().isF64() ? "" : findTypeMisfit(kKernel, filter);
}

namespace {

/// Neighbouring phases of one dimension that read the same pixels.
struct Phases {
  int64_t count, taps;
  /// The first phase's first tap, and the step to its next.
  int64_t firstTap = 0, tapStep = 1;
  /// Its taps read the input at `q - shift - a * dilation`.
  int64_t shift = 0, dilation = 1;
};

class Splitter {
public:
  Splitter(ImplicitLocOpBuilder &b, ConvolutionOp op)
      : b(b), op(op), strides(op.getInputDilations()),
        spatial(int64_t(strides.size())),
        input(createTranspose(b, op.getInput(), op.getInputOrder())),
        filter(createTranspose(b, op.getFilter(), op.getFilterOrder())),
        element(getElementTypeOrSelf(input)), window(typeOf(filter).getShape()),
        isDepthwise(window[spatial] == 1 && op.getGroups() > 1 &&
                    window.back() == int64_t(op.getGroups())),
        groups(isDepthwise ? 1 : int64_t(op.getGroups())),
        outer(getSizes(b, input)) {
    outer.pop_back();
    for (int64_t i = 0; i < spatial; ++i)
      outer[i + 1] = add(b, outer[i + 1], countExtraPixels(i));
  }

  Value split() {
    return createTranspose(b, crop(interleave(computePhases({}))),
                           invertPermutationVector(op.getResultOrder()));
  }

private:
  int64_t countExtraPixels(int64_t dim) {
    return std::max<int64_t>(op.getHigh()[dim], 0) / strides[dim];
  }

  SmallVector<Phases> listPhases(int64_t dim) {
    int64_t stride = strides[dim], dilation = op.getDilations()[dim];
    int64_t common = std::gcd(stride, dilation), step = stride / common;
    SmallVector<Phases> single(stride, {1, 0}), merged;
    for (int64_t tap = 0; tap < std::min(step, window[dim]); ++tap)
      single[tap * dilation % stride] = {
          1,
          llvm::divideCeilSigned(window[dim] - tap, step),
          tap,
          step,
          tap * dilation / stride,
          dilation / common};
    for (const Phases &phase : single)
      if (!merged.empty() && merged.back().taps == phase.taps &&
          (dilation == 1 || phase.taps == 0))
        ++merged.back().count;
      else
        merged.push_back(phase);
    return merged;
  }

  /// `[image, q.., group, p.., channel]`, with all phases of the dimensions
  /// that are not `chosen` yet.
  Value computePhases(const SmallVector<Phases> &chosen) {
    auto dim = int64_t(chosen.size());
    if (dim == spatial)
      return compute(chosen);
    SmallVector<Value> parts;
    for (Phases phases : listPhases(dim)) {
      SmallVector<Phases> next = chosen;
      next.push_back(phases);
      parts.push_back(computePhases(next));
    }
    if (parts.size() == 1)
      return parts.front();
    Sizes sizes = getSizes(b, parts.front());
    sizes[2 + spatial + dim] = b.getIndexAttr(strides[dim]);
    RankedTensorType type = getTensorType(sizes, element);
    return ConcatOp::create(b, type, parts, 2 + spatial + dim,
                            getDynamicSizes(b, type, sizes));
  }

  /// A plain convolution's window, for some phases of each dimension.
  struct Windows {
    SmallVector<int64_t> taps, low, high, dilations;
  };

  Value compute(ArrayRef<Phases> chosen) {
    Windows windows;
    SmallVector<int64_t> channels = {groups};
    Input picked = {filter, {}};
    for (auto [i, phases] : llvm::enumerate(chosen)) {
      int64_t later = phases.taps - 1;
      picked.index.push_back((b.getAffineDimExpr(i) - later) * phases.tapStep +
                             window[i] - 1 - phases.firstTap -
                             b.getAffineDimExpr(spatial + 2 + i));
      channels.push_back(phases.count);
      windows.taps.push_back(phases.taps);
      windows.low.push_back(phases.shift + later * phases.dilation);
      windows.high.push_back(countExtraPixels(int64_t(i)) - phases.shift);
      windows.dilations.push_back(phases.dilation);
    }
    channels.push_back(window.back() / groups);
    Sizes sizes = extend(outer, channels);
    if (llvm::is_contained(windows.taps, 0))
      return createView(b, sizes, {createZero(b, element), {}});

    picked.index.append({b.getAffineDimExpr(spatial),
                         b.getAffineDimExpr(spatial + 1) * channels.back() +
                             b.getAffineDimExpr(2 * spatial + 2)});
    Sizes depth = extend(extend({}, windows.taps), window[spatial]);
    Value weights = createView(b, extend(depth, channels), picked);
    if (isDepthwise)
      return sumWindows(weights, windows, sizes);
    int64_t merged = llvm::product_of(channels);
    auto order = llvm::to_vector(llvm::seq(spatial + 2));
    SmallVector<int64_t> ones(spatial, 1);
    Value result = ConvolutionOp::create(
        b, getTensorType(extend(outer, merged), element), input,
        createReshape(b, weights, extend(depth, merged)), order, order, order,
        ones, windows.low, windows.high, ones, windows.dilations, groups);
    return createReshape(b, result, sizes);
  }

  /// A convolution would have each channel's phases side by side, where this
  /// has each phase's channels.
  Value sumWindows(Value weights, const Windows &windows, const Sizes &sizes) {
    auto rank = int64_t(sizes.size());
    Sizes padded = getSizes(b, input);
    SmallVector<int64_t> offsets(spatial + 2);
    SmallVector<AffineExpr> pixel = {b.getAffineDimExpr(0)};
    for (int64_t i = 0; i < spatial; ++i) {
      offsets[i + 1] = windows.low[i];
      padded[i + 1] = add(b, padded[i + 1], windows.low[i] + windows.high[i]);
      pixel.push_back(b.getAffineDimExpr(i + 1) +
                      b.getAffineDimExpr(rank + i) * windows.dilations[i]);
    }
    pixel.push_back(b.getAffineDimExpr(rank - 1));
    Input taps = {weights, getLoops(b.getContext(), spatial + 1, rank)};
    taps.index.append(getLoops(b.getContext(), spatial + 2, spatial + 1));
    Input pixels = {
        createPad(b, input, createZero(b, element), padded, offsets), pixel};
    linalg::GenericOp sum = createReduction(
        b, sizes, createFloat(b, element, 0), spatial + 1, {pixels, taps},
        [](ImplicitLocOpBuilder &b, ValueRange x) {
          return createMultiplyAdd(b, x[0], x[1], x[2]);
        });
    setLabel(sum, "window_phases");
    return sum.getResult(0);
  }

  Value interleave(Value phases) {
    SmallVector<int64_t> order = {0};
    Sizes sizes = extend(outer, window.back());
    for (int64_t i = 0; i < spatial; ++i) {
      order.append({1 + i, 2 + spatial + i});
      sizes[i + 1] = multiply(b, sizes[i + 1], strides[i]);
    }
    order.append({1 + spatial, 2 + 2 * spatial});
    return createReshape(b, createTranspose(b, phases, order), sizes);
  }

  Value crop(Value whole) {
    Sizes sizes = getSizes(b, input), offsets(spatial + 2, b.getIndexAttr(0));
    sizes.back() = b.getIndexAttr(window.back());
    for (int64_t i = 0; i < spatial; ++i) {
      int64_t skipped = (window[i] - 1) * op.getDilations()[i] - op.getLow()[i];
      offsets[i + 1] = b.getIndexAttr(skipped);
      sizes[i + 1] = add(b, multiply(b, sizes[i + 1], strides[i]),
                         op.getHigh()[i] + 1 - strides[i] - skipped);
    }
    RankedTensorType type = getTensorType(sizes, element);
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
  Type element;
  ArrayRef<int64_t> window;
  bool isDepthwise;
  /// Those that are laid out apart, which a depthwise one's are not.
  int64_t groups;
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
