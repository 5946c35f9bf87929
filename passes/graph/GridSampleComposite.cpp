#include "graph/Composite.h"

#include "graph/GridTaps.h"
#include "graph/ResizeCosts.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::lowering {

static Value blend(Arithmetic a, ArrayRef<GridTap> taps,
                   function_ref<Value(Value)> read) {
  Value sum;
  for (const GridTap &tap : taps) {
    Value element = read(tap.index);
    // A weight of zero would not keep a NaN out.
    if (tap.isInside)
      element = a.select(tap.isInside, element, a.number(0));
    if (!tap.weight)
      return element;
    sum = sum ? createMultiplyAdd(a.b, element, tap.weight, sum)
              : a.times(element, tap.weight);
  }
  return sum;
}

/// Reads the coordinates of the point at `loops`. The grid lists them from the
/// last axis to the first.
static SmallVector<Input> readPoint(Value grid, ArrayRef<AffineExpr> loops) {
  SmallVector<Input> coordinates;
  for (int64_t axis : llvm::reverse(llvm::seq(typeOf(grid).getRank() - 2))) {
    coordinates.push_back({grid, llvm::to_vector(loops)});
    coordinates.back().index.push_back(
        getAffineConstantExpr(axis, grid.getContext()));
  }
  return coordinates;
}

/// A vector holds neighbouring points, whose taps serve all channels.
static Value sampleInPlanes(ImplicitLocOpBuilder &b, Value input, Value grid,
                            const GridSampling &how) {
  Sizes from = getSizes(b, input), sizes = getSizes(b, grid);
  sizes.pop_back();
  sizes.insert(sizes.begin() + 1, from[1]);
  Value planes =
      createReshape(b, input, {from[0], from[1], product(b, how.sizes)});
  SmallVector<AffineExpr> loops = getLoops(b.getContext(), sizes.size());
  loops.erase(loops.begin() + 1);
  Type real = getElementTypeOrSelf(input);
  auto compute = [&](ImplicitLocOpBuilder &b, ValueRange point) {
    Arithmetic a{b, real};
    Value image = a.loop(0), channel = a.loop(1);
    int64_t read = 0, length = countTaps(how.mode);
    return blend(a, findTaps(a, how, point), [&](Value pixel) {
      Value element = tensor::ExtractOp::create(
          b, planes, ValueRange{image, channel, pixel});
      if (read++ % length == 0 && length > 1)
        markWindow(element, length);
      return element;
    });
  };
  linalg::GenericOp map =
      createMap(b, sizes, real, readPoint(grid, loops), compute);
  map->setAttr(LoweringDialect::RepeatsAttrHelper::getNameStr(),
               b.getI64IntegerAttr(1));
  setLabel(map, "grid_sample");
  return map.getResult(0);
}

/// For each tap, a tensor of its indices, which are -1 outside the input, and
/// one of its weights if it has any.
static ValueRange tabulateTaps(ImplicitLocOpBuilder &b, Value grid,
                               const GridSampling &how) {
  Sizes points = getSizes(b, grid);
  points.pop_back();
  Type real = getElementTypeOrSelf(grid), i64 = b.getI64Type();
  bool hasWeights = how.mode != GridMode::Nearest;
  int64_t taps = 1;
  for (size_t axis = 0; axis < how.sizes.size(); ++axis)
    taps *= countTaps(how.mode);
  SmallVector<Value> coordinates, tables;
  for (int64_t tap = 0; tap < taps; ++tap) {
    tables.push_back(tensor::EmptyOp::create(b, points, i64));
    if (hasWeights)
      tables.push_back(tensor::EmptyOp::create(b, points, real));
  }
  SmallVector<AffineMap> maps;
  for (Input &input :
       readPoint(grid, getLoops(b.getContext(), points.size()))) {
    coordinates.push_back(grid);
    maps.push_back(
        AffineMap::get(points.size(), 0, input.index, b.getContext()));
  }
  maps.append(tables.size(), b.getMultiDimIdentityMap(points.size()));
  auto compute = [&](OpBuilder &builder, Location loc, ValueRange x) {
    ImplicitLocOpBuilder b(loc, builder);
    Arithmetic a{b, real};
    SmallVector<Value> entries;
    for (GridTap tap : findTaps(a, how, x.take_front(coordinates.size()))) {
      if (tap.isInside)
        tap.index = a.select(tap.isInside, tap.index, a.index(-1));
      entries.push_back(arith::IndexCastOp::create(b, i64, tap.index));
      if (hasWeights)
        entries.push_back(tap.weight);
    }
    linalg::YieldOp::create(b, entries);
  };
  auto op = linalg::GenericOp::create(
      b, ValueRange(tables).getTypes(), coordinates, tables, maps,
      SmallVector<utils::IteratorType>(points.size(),
                                       utils::IteratorType::parallel),
      compute);
  setLabel(op, "taps");
  return op.getResults();
}

/// A vector holds the channels of one pixel.
static Value sampleChannelsLast(ImplicitLocOpBuilder &b, Value input,
                                Value grid, const GridSampling &how) {
  Sizes from = getSizes(b, input), sizes = getSizes(b, grid);
  sizes.back() = from[1];
  SmallVector<int64_t> order = getChannelsLastOrder(int64_t(from.size()));
  Value pixels = createTranspose(b, input, order);
  pixels = BarrierOp::create(
      b, pixels.getType(), pixels,
      getDynamicSizes(b, typeOf(pixels), getSizes(b, pixels)));
  pixels = createReshape(b, pixels, {from[0], product(b, how.sizes), from[1]});
  auto last = int64_t(sizes.size()) - 1;
  auto tables = llvm::map_to_vector(tabulateTaps(b, grid, how), [&](Value t) {
    return Input{t, getLoops(b.getContext(), last)};
  });
  Type real = getElementTypeOrSelf(input);
  auto compute = [&](ImplicitLocOpBuilder &b, ValueRange entries) {
    Arithmetic a{b, real};
    SmallVector<GridTap> taps;
    for (size_t i = 0; i < tables.size(); i += 2) {
      Value pixel = arith::IndexCastOp::create(b, b.getIndexType(), entries[i]);
      taps.push_back(
          {a.atLeast(pixel, a.index(0)), a.isLess(a.index(-1), pixel),
           how.mode == GridMode::Nearest ? Value() : entries[i + 1]});
    }
    return blend(a, taps, [&](Value pixel) {
      return tensor::ExtractOp::create(
          b, pixels, ValueRange{a.loop(0), pixel, a.loop(last)});
    });
  };
  linalg::GenericOp map = createMap(b, sizes, real, tables, compute);
  setLabel(map, "grid_sample");
  return createTranspose(b, map.getResult(0), invertPermutationVector(order));
}

Value expandGridSample(ImplicitLocOpBuilder &b, Composite sample) {
  constexpr int64_t kManyChannels = 8;
  auto mode = sample.get<IntegerAttr>("interpolation_mode");
  auto padding = sample.get<IntegerAttr>("padding_mode");
  Value input = sample.input(), grid = sample.operand("grid");
  if (!grid)
    return sample.declineWithout("grid");
  if (!mode || !padding)
    return sample.declineWithout(mode ? "padding_mode" : "interpolation_mode");
  Type real = getElementTypeOrSelf(input);
  int64_t rank = typeOf(input).getRank();
  if (uint64_t(mode.getInt()) > 2 || uint64_t(padding.getInt()) > 2 ||
      rank < 3 || typeOf(grid).getRank() != rank)
    return sample.decline("the kernel takes the modes 0 to 2, and a grid with "
                          "as many dimensions as the input");
  if (!(real.isF32() || real.isF64()) || real != getElementTypeOrSelf(grid))
    return sample.decline("the kernel takes an input and a grid of one float "
                          "dtype");
  Sizes sizes = getSizes(b, input);
  GridSampling how = {GridMode(mode.getInt()), GridPadding(padding.getInt()),
                      sample.flag("align_corners"),
                      Sizes(ArrayRef(sizes).drop_front(2))};
  return typeOf(input).getDimSize(1) >= kManyChannels && !sample.isForGpu()
             ? sampleChannelsLast(b, input, grid, how)
             : sampleInPlanes(b, input, grid, how);
}

} // namespace mlir::lowering
