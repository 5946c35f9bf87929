#include "graph/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "support/Builders.h"
#include "support/Declines.h"
#include "support/Windows.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERCONVOLUTIONS
#include "graph/Passes.h.inc"

static bool isZeroOrMore(int64_t amount) { return amount >= 0; }

static bool isOne(int64_t step) { return step == 1; }

/// Makes `op` read the source of a pad that only adds zeros around the image.
static void absorbZeroPad(ConvolutionOp op) {
  auto pad = op.getInput().getDefiningOp<PadOp>();
  if (!pad || !matchPattern(pad.getValue(), m_AnyZeroFloat()) ||
      !llvm::all_of(op.getInputDilations(), isOne))
    return;
  ArrayRef<int64_t> from = pad.getSource().getType().getShape();
  ArrayRef<int64_t> to = pad.getType().getShape();
  SmallVector<int64_t> low(op.getLow()), high(op.getHigh());
  for (auto [position, dim] : llvm::enumerate(op.getInputOrder())) {
    std::optional<int64_t> before = getConstantIntValue(pad.getOffsets()[dim]);
    if (!before || !isOneInteger(pad.getStrides()[dim]) ||
        ShapedType::isDynamic(from[dim]) || ShapedType::isDynamic(to[dim]))
      return;
    int64_t after = to[dim] - from[dim] - *before;
    bool isSpatial = position > 0 && position <= low.size();
    if (*before < 0 || after < 0 || (!isSpatial && *before + after > 0))
      return;
    if (isSpatial) {
      low[position - 1] += *before;
      high[position - 1] += after;
    }
  }
  op.getInputMutable().assign(pad.getSource());
  op.setLow(low);
  op.setHigh(high);
}

static int64_t getPadding(ConvolutionOp op, size_t spatialDim) {
  return op.getLow()[spatialDim] + op.getHigh()[spatialDim];
}

static Sizes getDilatedSizes(ImplicitLocOpBuilder &b, ConvolutionOp op,
                             Value input) {
  Sizes sizes = getSizes(b, input);
  for (auto [i, dilation] : llvm::enumerate(op.getInputDilations()))
    sizes[i + 1] = add(b, multiply(b, sizes[i + 1], dilation), 1 - dilation);
  return sizes;
}

static Value padExplicitly(ImplicitLocOpBuilder &b, ConvolutionOp op,
                           Value input) {
  SmallVector<int64_t> offsets = {0}, strides = {1};
  llvm::append_range(offsets, op.getLow());
  llvm::append_range(strides, op.getInputDilations());
  offsets.push_back(0);
  Sizes sizes = getDilatedSizes(b, op, input);
  for (size_t i = 0; i < op.getLow().size(); ++i)
    sizes[i + 1] = add(b, sizes[i + 1], getPadding(op, i));
  return createPad(b, input, createZero(b, getElementTypeOrSelf(input)), sizes,
                   offsets, strides);
}

static Value createTiled(ImplicitLocOpBuilder &b, ConvolutionOp op, Value input,
                         Value filter, ArrayRef<Size> sizes) {
  SmallVector<int64_t> low(op.getLow());
  if (!llvm::all_of(op.getInputDilations(), isOne) ||
      !llvm::all_of(low, isZeroOrMore)) {
    input = padExplicitly(b, op, input);
    llvm::fill(low, 0);
  }

  int64_t groups = op.getGroups(), rank = sizes.size();
  Sizes split = getSizes(b, filter);
  split.back() = b.getIndexAttr(groups);
  split.push_back(b.getIndexAttr(typeOf(filter).getShape().back() / groups));
  SmallVector<int64_t> groupFirst =
      computePermutationVector(rank + 1, {rank - 1}, {0});
  filter = createTranspose(b, createReshape(b, filter, split), groupFirst);

  RankedTensorType type = getTensorType(sizes, getElementTypeOrSelf(input));
  return ConvOp::create(b, type, input, filter, /*transformed=*/Value(),
                        op.getStrides(), op.getDilations(), low,
                        /*packed=*/false, getDynamicSizes(b, type, sizes));
}

/// `result[n, p, o]` sums `input[n, p * stride + w * dilation, first(o) + i] *
/// filter[w, i, o]` over `w` and `i`.
static Value createWindowed(ImplicitLocOpBuilder &b, ConvolutionOp op,
                            Value input, Value filter, ArrayRef<Size> sizes) {
  int64_t rank = sizes.size(), groups = op.getGroups();
  ArrayRef<int64_t> filterShape = typeOf(filter).getShape();
  AffineExpr out = b.getAffineDimExpr(rank - 1);
  Input weights = {filter, getLoops(b.getContext(), rank - 1, rank)};
  AffineExpr in = weights.index.back();
  weights.index.push_back(out);

  Input pixels = {padExplicitly(b, op, input), {b.getAffineDimExpr(0)}};
  for (auto [i, stride] : llvm::enumerate(op.getStrides()))
    pixels.index.push_back(b.getAffineDimExpr(i + 1) * stride +
                           weights.index[i] * op.getDilations()[i]);
  if (groups == 1)
    pixels.index.push_back(in);
  else if (filterShape[rank - 2] == 1)
    pixels.index.push_back(out.floorDiv(filterShape.back() / groups));
  else
    pixels.index.push_back(
        out.floorDiv(filterShape.back() / groups) * filterShape[rank - 2] + in);

  Value zero =
      arith::ConstantOp::create(b, b.getZeroAttr(getElementTypeOrSelf(input)));
  linalg::GenericOp sum =
      createReduction(b, sizes, zero, rank - 1, {pixels, weights},
                      [](ImplicitLocOpBuilder &b, ValueRange x) {
                        return createMultiplyAdd(b, x[0], x[1], x[2]);
                      });
  setLabel(sum, "window_conv");
  return sum.getResult(0);
}

/// Why `createTiled` does not suit `op`, or nothing if it does.
static std::string findTileMisfit(ConvolutionOp op, bool gpu) {
  int64_t groups = op.getGroups();
  int64_t channels =
      op.getFilter().getType().getDimSize(op.getFilterOrder().back());
  // With one output channel in each group, a tile would be mostly padding.
  if (groups != 1 && channels <= groups)
    return llvm::formatv("the tiled kernel needs several output channels in "
                         "each group, and this has {0} in {1} groups",
                         channels, groups);
  if (!gpu && op.getType().getElementType().isF64())
    return "";
  return findTypeMisfit("the tiled kernel", op.getInput().getType());
}

static Value lowerConvolution(ImplicitLocOpBuilder &b, ConvolutionOp op,
                              const bool &gpu, Declines &declines) {
  absorbZeroPad(op);
  Value input = createTranspose(b, op.getInput(), op.getInputOrder());
  Value filter = createTranspose(b, op.getFilter(), op.getFilterOrder());
  ArrayRef<int64_t> filterShape = typeOf(filter).getShape();

  Sizes sizes = getDilatedSizes(b, op, input);
  for (auto [i, stride] : llvm::enumerate(op.getStrides()))
    sizes[i + 1] = countWindows(b, sizes[i + 1], getPadding(op, i),
                                filterShape[i], stride, op.getDilations()[i]);
  sizes.back() = b.getIndexAttr(filterShape.back());

  std::string misfit = findTileMisfit(op, gpu);
  if (!misfit.empty())
    declines.add(op.getLoc(), "convolution", misfit);
  Value result = misfit.empty() ? createTiled(b, op, input, filter, sizes)
                                : createWindowed(b, op, input, filter, sizes);
  return createTranspose(b, result,
                         invertPermutationVector(op.getResultOrder()));
}

namespace {
struct LowerConvolutions : impl::LowerConvolutionsBase<LowerConvolutions> {
  using Base::Base;

  void runOnOperation() override {
    bool refused = false;
    getOperation().walk([&](ConvolutionOp op) {
      if (op.getFilter().getType().hasStaticShape())
        return;
      op.emitError("a convolution's weight must have a static shape: leave it "
                   "out of dynamic_shapes");
      refused = true;
    });
    if (refused)
      return signalPassFailure();
    Declines declines(getOperation());
    lowerEach(getOperation(), lowerConvolution, std::as_const(gpu.getValue()),
              declines);
  }
};
} // namespace

} // namespace mlir::lowering
