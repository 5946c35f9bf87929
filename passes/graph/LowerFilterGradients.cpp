// In the gradient of a convolution's filter, images take the place of channels,
// and the whole of the result's gradient is the window. The names here are
// those of the convolution that it is the gradient of.

#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "support/Builders.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERFILTERGRADIENTS
#include "graph/Passes.h.inc"

/// About this many pixels are summed together, while they stay in the cache.
constexpr int64_t kPartPixels = 1024;

static bool areOnes(ArrayRef<int64_t> steps) {
  return llvm::all_of(steps, [](int64_t step) { return step == 1; });
}

static SmallVector<int64_t> getWindow(ConvolutionOp op) {
  SmallVector<int64_t> shape =
      applyPermutation(op.getType().getShape(), op.getResultOrder());
  return {shape.begin() + 1, shape.end() - 1};
}

static bool isFilterGradient(ConvolutionOp op) {
  return op.getBatchGroups() > 1 ||
         (op.getInputOrder().back() < op.getInputOrder().front() &&
          op.getGroups() == 1 && areOnes(op.getInputDilations()) &&
          op.getType().hasStaticShape() && op.getType().getNumElements() > 0);
}

namespace {

class FilterGradient {
public:
  FilterGradient(ImplicitLocOpBuilder &b, ConvolutionOp op)
      : b(b), op(op), window(getWindow(op)), spatial(int64_t(window.size())),
        groups(int64_t(op.getBatchGroups())),
        in(op.getType().getDimSize(op.getResultOrder().front())),
        out(op.getType().getDimSize(op.getResultOrder().back()) / groups),
        element(op.getType().getElementType()) {
    SmallVector<int64_t> order(op.getInputOrder());
    std::swap(order.front(), order.back());
    image = pad(createTranspose(b, op.getInput(), order));
    order.assign(op.getFilterOrder().begin(), op.getFilterOrder().end());
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
    gradient = createTranspose(b, op.getFilter(), order);
  }

  Value lower(bool gpu) {
    Value sums = in == 1 && out == 1       ? sumEachChannel()
                 : gpu || !element.isF32() ? multiplyWindows()
                                           : correlate();
    // From `[group, window.., in, out]` to the op's own order.
    SmallVector<int64_t> order = {spatial + 1};
    llvm::append_range(order, llvm::seq<int64_t>(1, spatial + 1));
    order.append({0, spatial + 2});
    sums = createReshape(b, createTranspose(b, sums, order),
                         extend(extend(extend({}, in), window), groups * out));
    return createTranspose(b, sums,
                           invertPermutationVector(op.getResultOrder()));
  }

private:
  Value pad(Value source) {
    Sizes sizes = getSizes(b, source);
    SmallVector<int64_t> offsets(spatial + 2);
    bool changes = false;
    for (int64_t i = 0; i < spatial; ++i) {
      offsets[i + 1] = op.getLow()[i];
      sizes[i + 1] = add(b, sizes[i + 1], op.getLow()[i] + op.getHigh()[i]);
      changes |= op.getLow()[i] != 0 || op.getHigh()[i] != 0;
    }
    return changes
               ? createPad(b, source, createZero(b, element), sizes, offsets)
               : source;
  }

  /// The pixel that a tap of the window at a place reads.
  AffineExpr locate(int64_t dim, AffineExpr place, AffineExpr tap) {
    return place * op.getDilations()[dim] + tap * op.getStrides()[dim];
  }

  /// A tile would be mostly padding. The taps of a line share their loads.
  Value sumEachChannel() {
    constexpr int64_t kMostPixels = kPartPixels / 4;
    ArrayRef<int64_t> places = typeOf(gradient).getShape().drop_back();
    int64_t kept = spatial;
    while (kept > 0 && ShapedType::isStaticShape(places.drop_front(kept - 1)) &&
           llvm::product_of(places.drop_front(kept - 1)) <= kMostPixels)
      --kept;
    Sizes sizes = getSizes(b, gradient);
    sizes.resize(kept);
    sizes = extend(extend(sizes, window), groups);
    auto rank = int64_t(sizes.size());
    Input terms = {gradient, getLoops(b.getContext(), kept)};
    terms.index.append(getLoops(b.getContext(), spatial + 1 - kept, rank));
    Input pixels = {image, {terms.index.front()}};
    for (int64_t i = 0; i < spatial; ++i)
      pixels.index.push_back(
          locate(i, terms.index[i + 1], b.getAffineDimExpr(kept + i)));
    for (Input *input : {&terms, &pixels})
      input->index.push_back(b.getAffineDimExpr(rank - 1));
    linalg::GenericOp sum = createReduction(
        b, sizes, createScalarZero(), spatial + 1 - kept, {pixels, terms},
        [](ImplicitLocOpBuilder &b, ValueRange x) {
          return createMultiplyAdd(b, x[0], x[1], x[2]);
        });
    setLabel(sum, "window_gradient");
    Value total = sumParts(sum.getResult(0), kept);
    auto order = computePermutationVector(spatial + 1, {spatial}, {0});
    return createReshape(b, createTranspose(b, total, order), getSumSizes());
  }

  /// Stores each window, as a row of a matrix product.
  Value multiplyWindows() {
    Sizes sizes = getSumSizes();
    sizes.pop_back();
    auto rows = int64_t(sizes.size());
    llvm::append_range(sizes,
                       ArrayRef<Size>(getSizes(b, gradient)).drop_back());
    SmallVector<AffineExpr> loops = getLoops(b.getContext(), sizes.size());
    Input pixels = {image, {loops[rows]}};
    for (int64_t i = 0; i < spatial; ++i)
      pixels.index.push_back(locate(i, loops[rows + 1 + i], loops[1 + i]));
    pixels.index.push_back(loops[0] * in + loops[rows - 1]);
    SmallVector<int64_t> batch = {0};
    return DotOp::create(b, getTensorType(getSumSizes(), element),
                         createView(b, sizes, pixels), splitGroups(gradient),
                         batch, batch,
                         llvm::to_vector(llvm::seq(rows, rows + spatial + 1)),
                         llvm::to_vector(llvm::seq<int64_t>(1, spatial + 2)));
  }

  Value correlate() {
    Sizes sizes = getSizes(b, gradient);
    int64_t places = estimateElements(typeOf(gradient).getShape().drop_back());
    if (!areOnes(window) && 4 * places > out)
      return sumProducts(image, gradient, window, op.getDilations());
    // Storing the windows then costs less than transposing the result. They are
    // in the order of a filter: `[in, window..]`.
    sizes.pop_back();
    SmallVector<AffineExpr> loops = getLoops(b.getContext(), 2 * spatial + 2);
    Input pixels = {image, {loops.front()}};
    for (int64_t i = 0; i < spatial; ++i)
      pixels.index.push_back(locate(i, loops[1 + i],
                                    window[i] == 1 ? b.getAffineConstantExpr(0)
                                                   : loops[spatial + 2 + i]));
    pixels.index.push_back(loops[spatial + 1]);
    Value windows = createReshape(
        b, createView(b, extend(extend(sizes, groups * in), window), pixels),
        extend(sizes, groups * in * llvm::product_of(window)));
    SmallVector<int64_t> ones(spatial, 1), order = {0};
    Value sums = createReshape(b, sumProducts(gradient, windows, ones, ones),
                               extend(extend({}, {groups, out, in}), window));
    llvm::append_range(order, llvm::seq<int64_t>(3, spatial + 3));
    order.append({2, 1});
    return createTranspose(b, sums, order);
  }

  Value sumProducts(Value rows, Value columns, ArrayRef<int64_t> taps,
                    ArrayRef<int64_t> strides) {
    Sizes places = getSizes(b, columns);
    int64_t lines = std::max<int64_t>(
        kPartPixels / estimateElements(typeOf(columns).getDimSize(spatial)), 1);
    Sizes sizes = {
        divideCeil(b, product(b, ArrayRef(places).take_front(spatial)), lines)};
    sizes = extend(extend(sizes, groups), taps);
    for (Value factor : {rows, columns})
      sizes = extend(sizes, typeOf(factor).getShape().back() / groups);
    RankedTensorType type = getTensorType(sizes, element);
    return sumParts(
        CorrelateOp::create(b, type, spreadPixels(rows), splitGroups(columns),
                            strides, op.getStrides(), lines,
                            /*packed=*/false, getDynamicSizes(b, type, sizes)),
        1);
  }

  /// Pixels that are many lines apart would crowd into few of the cache's sets.
  Value spreadPixels(Value tensor) {
    constexpr int64_t kCrowding = 256, kLine = 16;
    if (typeOf(tensor).getShape().back() % kCrowding != 0)
      return tensor;
    Sizes sizes = getSizes(b, tensor);
    sizes.back() = add(b, sizes.back(), kLine);
    return createPad(b, tensor, createZero(b, element), sizes,
                     SmallVector<int64_t>(sizes.size()));
  }

  /// `[a.., group * n]` as `[group, a.., n]`.
  Value splitGroups(Value tensor) {
    Sizes sizes = getSizes(b, tensor);
    sizes.pop_back();
    sizes = extend(sizes, {groups, typeOf(tensor).getShape().back() / groups});
    auto rank = int64_t(sizes.size());
    return createTranspose(b, createReshape(b, tensor, sizes),
                           computePermutationVector(rank, {rank - 2}, {0}));
  }

  /// Sums the first `count` dimensions.
  Value sumParts(Value parts, int64_t count) {
    Sizes all = getSizes(b, parts), sizes(all.begin() + count, all.end());
    if (areOnes(typeOf(parts).getShape().take_front(count)))
      return createReshape(b, parts, sizes);
    Input terms = {parts, getLoops(b.getContext(), count, sizes.size())};
    terms.index.append(getLoops(b.getContext(), sizes.size()));
    return createReduction(b, sizes, createScalarZero(), count, terms,
                           [](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
                             if (isa<FloatType>(x[0].getType()))
                               return arith::AddFOp::create(b, x[1], x[0]);
                             return arith::AddIOp::create(b, x[1], x[0]);
                           })
        .getResult(0);
  }

  Value createScalarZero() {
    return arith::ConstantOp::create(b, b.getZeroAttr(element));
  }

  Sizes getSumSizes() {
    return extend(extend(extend({}, groups), window), {in, out});
  }

  Sizes extend(Sizes sizes, ArrayRef<int64_t> more) {
    sizes.append(getAsIndexOpFoldResult(b.getContext(), more));
    return sizes;
  }

  ImplicitLocOpBuilder &b;
  ConvolutionOp op;
  SmallVector<int64_t> window;
  /// `in` and `out` count the channels of one group.
  int64_t spatial, groups, in, out;
  Type element;
  /// `[image, pixel.., channel]`, the first with its padding.
  Value image, gradient;
};

struct LowerFilterGradients
    : impl::LowerFilterGradientsBase<LowerFilterGradients> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](ConvolutionOp op) {
      if (!isFilterGradient(op))
        return;
      ImplicitLocOpBuilder b(op.getLoc(), op);
      replaceOp(b, op, FilterGradient(b, op).lower(gpu));
    });
  }
};

} // namespace

} // namespace mlir::lowering
