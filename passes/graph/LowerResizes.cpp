#include "graph/Passes.h"

#include "graph/ResizeCosts.h"
#include "graph/ResizeTables.h"
#include "graph/ResizeTaps.h"

namespace mlir::lowering {

#define GEN_PASS_DEF_LOWERRESIZES
#include "graph/Passes.h.inc"

namespace {

struct Axis {
  int64_t dim;
  Size size;
  ResizeTables tables;
  /// How far apart in the source neighbouring results lie, if that is in one
  /// row of memory.
  FloatAttr slope;
  /// Whether its taps are best loaded together.
  bool hasWindows = false;
};

/// A tensor on its way from the source of a resize to its result.
class Image {
public:
  Image(ImplicitLocOpBuilder &b, ResizeOp op) : b(b), tensor(op.getSource()) {}

  /// From now on, `tensor` has its channels last.
  void interleave() {
    tensor = createTranspose(b, tensor,
                             getChannelsLastOrder(typeOf(tensor).getRank()));
    isInterleaved = true;
  }

  /// Resizes along all of `axes` with one map.
  void gather(ArrayRef<Axis> axes);

  /// Drops what no tap of `axis` reads, and has its indices count the rest.
  void keepOnlyTaps(Axis &axis);

  /// Along the last axis, this gives planes again.
  void resample(const Axis &axis);

  ImplicitLocOpBuilder &b;
  Value tensor;

private:
  int64_t locate(const Axis &axis) const {
    return axis.dim - (isInterleaved ? 1 : 0);
  }

  bool isInterleaved = false;
};

} // namespace

static int64_t countTaps(const Axis &axis) {
  return typeOf(axis.tables.indices).getDimSize(0);
}

/// Interpolates along `axes`, innermost last, with the others' taps in `index`.
/// `entries` has each axis' indices, and then its weights if it has any.
static Value interpolate(ImplicitLocOpBuilder &b, Value source,
                         ArrayRef<Axis> axes, ValueRange entries,
                         SmallVector<Value> index, FloatAttr slope = {}) {
  if (axes.empty()) {
    auto element = tensor::ExtractOp::create(b, source, index);
    if (slope)
      element->setAttr(LoweringDialect::SlopeAttrHelper::getNameStr(), slope);
    return element;
  }
  const Axis &axis = axes.front();
  int64_t taps = countTaps(axis);
  Value sum;
  for (int64_t tap = 0; tap < taps; ++tap) {
    index[axis.dim] =
        arith::IndexCastOp::create(b, b.getIndexType(), entries[tap]);
    Value element =
        interpolate(b, source, axes.drop_front(),
                    entries.drop_front(axis.tables.weights ? 2 * taps : taps),
                    index, slope ? slope : axis.slope);
    if (axis.hasWindows && axes.size() == 1 && tap == 0)
      markWindow(element, taps);
    if (!axis.tables.weights)
      return element;
    Value weight = entries[taps + tap];
    sum = sum ? createMultiplyAdd(b, element, weight, sum)
              : arith::MulFOp::create(b, element, weight);
  }
  return sum;
}

void Image::gather(ArrayRef<Axis> given) {
  Sizes sizes = getSizes(b, tensor);
  SmallVector<Input> entries;
  SmallVector<Axis> axes(given);
  for (Axis &axis : axes) {
    axis.dim = locate(axis);
    sizes[axis.dim] = axis.size;
    for (Value table : {axis.tables.indices, axis.tables.weights})
      for (int64_t tap = 0; table && tap < countTaps(axis); ++tap)
        entries.push_back(
            {table,
             {b.getAffineConstantExpr(tap), b.getAffineDimExpr(axis.dim)}});
  }
  auto compute = [&](ImplicitLocOpBuilder &b, ValueRange entries) {
    SmallVector<Value> index;
    for (size_t dim = 0; dim < sizes.size(); ++dim)
      index.push_back(linalg::IndexOp::create(b, dim));
    return interpolate(b, tensor, axes, entries, index);
  };
  linalg::GenericOp map =
      createMap(b, sizes, getElementTypeOrSelf(tensor), entries, compute);
  setLabel(map, "resize");
  tensor = map.getResult(0);
}

void Image::keepOnlyTaps(Axis &axis) {
  int64_t taps = countTaps(axis);
  Size count = multiply(b, axis.size, taps);
  AffineExpr i = b.getAffineDimExpr(1);
  Value kept = createView(b, {b.getIndexAttr(1), count},
                          {axis.tables.indices, {i % taps, i.floorDiv(taps)}});
  gather(Axis{axis.dim, count, {kept, {}, {}, {}}, {}});
  auto number = [&](ImplicitLocOpBuilder &b, ValueRange) {
    Arithmetic a{b, {}};
    return a.convert(a.plus(a.times(a.loop(1), a.index(taps)), a.loop(0)),
                     b.getI32Type());
  };
  axis.tables.indices = createMap(b, {b.getIndexAttr(taps), axis.size},
                                  b.getI32Type(), {}, number)
                            .getResult(0);
}

void Image::resample(const Axis &axis) {
  Sizes sizes = getSizes(b, tensor);
  bool isLast = axis.dim + 1 == int64_t(sizes.size());
  bool makesPlanes = isInterleaved && isLast;
  if (makesPlanes) {
    std::rotate(sizes.begin() + 1, sizes.end() - 1, sizes.end());
    isInterleaved = false;
  }
  int64_t dim = locate(axis);
  Sizes flat(ArrayRef(sizes).take_front(dim + 1));
  if (!isLast) {
    // The dimensions after the axis make one long row.
    flat.push_back(product(b, ArrayRef(sizes).drop_front(dim + 1)));
    tensor = createReshape(b, tensor, flat);
  }
  sizes[dim] = flat[dim] = axis.size;
  RankedTensorType type = getTensorType(flat, getElementTypeOrSelf(tensor));
  const ResizeTables &tables = axis.tables;
  auto op = ResampleOp::create(b, type, tensor, tables.indices, tables.weights,
                               tables.counts, tables.bits, dim, makesPlanes,
                               getDynamicSizes(b, type, flat));
  setLabel(op, "resize");
  tensor = createReshape(b, op, sizes);
}

static SmallVector<Axis> tabulateAxes(ImplicitLocOpBuilder &b, ResizeOp op) {
  constexpr double kTypicalSlope = 2;
  SmallVector<Axis> axes;
  for (auto [i, dim] : llvm::enumerate(op.getAxes())) {
    axes.push_back({dim, getSizes(b, op)[dim], tabulateAxis(b, op, i), {}});
    if (dim < op.getType().getRank() - 1)
      continue;
    if (paysToLoadWindows(op, i))
      axes.back().hasWindows = true;
    else if (!hasInterleavedSource(op))
      axes.back().slope =
          b.getF64FloatAttr(estimateRatio(op, i).value_or(kTypicalSlope));
  }
  return axes;
}

static Value lowerToOneMap(ImplicitLocOpBuilder &b, ResizeOp op) {
  Image image(b, op);
  image.gather(tabulateAxes(b, op));
  return image.tensor;
}

/// Along `axes`, which are the first ones of `op`.
static void gatherInSteps(Image &image, ResizeOp op, ArrayRef<Axis> axes) {
  for (; paysToSeparate(op, axes.size()); axes = axes.drop_back())
    image.gather(axes.back());
  if (!axes.empty())
    image.gather(axes);
}

static Value lowerAxisByAxis(ImplicitLocOpBuilder &b, ResizeOp op) {
  Image image(b, op);
  SmallVector<Axis> axes = tabulateAxes(b, op);
  if (axes.empty())
    return image.tensor;
  bool isInterleaved = hasInterleavedSource(op);
  if (isInterleaved)
    image.interleave();
  if (paysToSkipRows(op))
    image.keepOnlyTaps(axes.front());
  auto changes = [&](const Axis &axis) {
    return !needsResampling(op) ||
           getSizes(b, op.getSource())[axis.dim] != axis.size;
  };
  auto resizeLast = [&] {
    if (isInterleaved || changes(axes.back()))
      image.resample(axes.back());
  };
  // The last axis costs the most for each row, so it gets as few as can be.
  // Bytes are rounded after each axis, and must keep eager's order.
  bool isLastFirst = isInFixedPoint(op) || guessRatio(op, axes.size() - 1) <= 1;
  if (isLastFirst)
    resizeLast();
  ArrayRef<Axis> others = ArrayRef(axes).drop_back();
  if (!needsResampling(op))
    gatherInSteps(image, op, others);
  else
    for (const Axis &axis :
         llvm::make_filter_range(llvm::reverse(others), changes))
      image.resample(axis);
  if (!isLastFirst)
    resizeLast();
  return image.tensor;
}

static Value lowerInSteps(ImplicitLocOpBuilder &b, ResizeOp op) {
  if (needsResampling(op) || paysToResample(op))
    return lowerAxisByAxis(b, op);
  Image image(b, op);
  gatherInSteps(image, op, tabulateAxes(b, op));
  // The channels of a pixel share their taps and their line of the cache.
  if (hasInterleavedSource(op) && !paysToSeparate(op, op.getAxes().size()))
    image.tensor.getDefiningOp()->setAttr(
        LoweringDialect::RepeatsAttrHelper::getNameStr(),
        b.getI64IntegerAttr(1));
  return image.tensor;
}

static Value lowerUnseparated(ImplicitLocOpBuilder &b, ResizeOp op) {
  return needsResampling(op) ? lowerAxisByAxis(b, op) : lowerToOneMap(b, op);
}

namespace {
struct LowerResizes : impl::LowerResizesBase<LowerResizes> {
  using Base::Base;

  void runOnOperation() override {
    lowerEach(getOperation(), separate ? lowerInSteps : lowerUnseparated);
  }
};
} // namespace

} // namespace mlir::lowering
