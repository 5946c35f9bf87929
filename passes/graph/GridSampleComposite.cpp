// The rules are those of docs/composites.md.

#include "graph/Composite.h"

#include "graph/ResizeCosts.h"
#include "graph/ResizeTaps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::lowering {

namespace {

// These are numbered as in ATen.
enum class Mode : uint8_t { Bilinear, Nearest, Bicubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

struct Sampling {
  Mode mode;
  Padding padding;
  bool alignsCorners;
  /// The input's spatial sizes.
  Sizes sizes;
};

/// An element that a point reads. `isInside` is null if it always is, and
/// `weight` if that is 1. The index is that of an element even if it is not.
struct Tap {
  Value index, isInside, weight;
};

/// Builds the scalar arithmetic that finds the taps of a point.
class Sampler : Arithmetic {
public:
  Sampler(ImplicitLocOpBuilder &b, Type real, const Sampling &how)
      : Arithmetic{b, real}, how(how) {}

  /// Their indices count pixels. `coordinates` begin with the first axis.
  SmallVector<Tap> findTaps(ValueRange coordinates);

private:
  SmallVector<Tap> findAxisTaps(Value coordinate, Value size);
  /// Eager has another kernel for those.
  bool isOfVolume() const { return how.sizes.size() == 3; }
  Value fold(Value position, Value size);
  Tap createTap(Value position, Value size, Value weight, bool mayLeave);

  const Sampling &how;
};

} // namespace

/// Along each axis.
static int64_t countTaps(Mode mode) {
  if (mode == Mode::Nearest)
    return 1;
  return mode == Mode::Bicubic ? 4 : 2;
}

/// Brings a position inside, unless the padding is zeros.
Value Sampler::fold(Value position, Value size) {
  if (how.padding == Padding::Zeros)
    return position;
  Value last = minus(size, number(1));
  if (how.padding == Padding::Reflection) {
    Value edge = number(how.alignsCorners ? 0 : -0.5);
    Value period = times(how.alignsCorners ? last : size, number(2));
    Value distance = abs(minus(position, edge));
    Value phase = math::FmaOp::create(b, floor(over(distance, period)),
                                      minus(number(0), period), distance);
    position = plus(atMost(phase, minus(period, phase)), edge);
  }
  // The two differ on where a NaN goes.
  return isOfVolume() ? atLeast(atMost(position, last), number(0))
                      : atMost(atLeast(position, number(0)), last);
}

/// `position` is a whole number, or NaN.
Tap Sampler::createTap(Value position, Value size, Value weight,
                       bool mayLeave) {
  // The largest f32 that is an i32. A size may be rounded up as a float, so the
  // last clamp is in integers.
  constexpr double kLargest = 2147483520;
  Type i32 = b.getI32Type();
  Value whole =
      convert(atMost(atLeast(position, number(0)), number(kLargest)), i32);
  whole = atMost(whole, convert(minus(size, index(1)), i32));
  Value isInside = mayLeave ? isEqual(toReal(whole), position) : Value();
  if (isInside && weight && isOfVolume())
    weight = select(isInside, weight, number(0));
  return {whole, isInside, weight};
}

SmallVector<Tap> Sampler::findAxisTaps(Value coordinate, Value size) {
  Value length = toReal(size), one = number(1), half = number(0.5);
  Value shifted = plus(coordinate, one);
  Value step = times(how.alignsCorners ? minus(length, one) : length, half);
  Value position = times(shifted, step);
  // The last bit decides the nearest pixel beside a tie.
  if (!how.alignsCorners)
    position = isOfVolume()
                   ? minus(position, half)
                   : math::FmaOp::create(b, shifted, step, number(-0.5));
  bool hasZeros = how.padding == Padding::Zeros;
  if (how.mode != Mode::Bicubic)
    position = fold(position, length);
  if (how.mode == Mode::Nearest)
    return {
        createTap(math::RoundEvenOp::create(b, position), size, {}, hasZeros)};
  Value base = floor(position), t = minus(position, base);
  if (how.mode == Mode::Bilinear)
    return {createTap(base, size, minus(one, t), hasZeros),
            createTap(plus(base, one), size, t, /*mayLeave=*/true)};
  return llvm::map_to_vector(llvm::seq(4), [&](int tap) {
    return createTap(fold(plus(base, number(tap - 1)), length), size,
                     weighCubicTap(*this, index(tap), t), hasZeros);
  });
}

SmallVector<Tap> Sampler::findTaps(ValueRange coordinates) {
  SmallVector<int64_t> shape = decomposeMixedValues(how.sizes).first;
  bool isSmall = ShapedType::isStaticShape(shape) &&
                 ShapedType::getNumElements(shape) <= INT32_MAX;
  Type count = b.getIntegerType(isSmall ? 32 : 64);
  // A product of zero-extended halves takes one instruction.
  auto widen = [&](Value x) {
    return createConversion(b, x, count, /*isUnsigned=*/true);
  };
  SmallVector<Tap> taps = {{createInteger(b, count, 0), {}, {}}};
  for (auto [coordinate, given] : llvm::zip_equal(coordinates, how.sizes)) {
    Value size = toValue(b, given);
    SmallVector<Tap> along = findAxisTaps(coordinate, size), next;
    for (const Tap &outer : taps) {
      for (Tap tap : along) {
        tap.index =
            plus(times(outer.index, widen(convert(size, b.getI32Type()))),
                 widen(tap.index));
        if (outer.isInside)
          tap.isInside = tap.isInside ? both(outer.isInside, tap.isInside)
                                      : outer.isInside;
        if (outer.weight)
          tap.weight = times(outer.weight, tap.weight);
        next.push_back(tap);
      }
    }
    taps = next;
  }
  for (Tap &tap : taps)
    tap.index = arith::IndexCastUIOp::create(b, b.getIndexType(), tap.index);
  return taps;
}

static Value blend(Arithmetic a, ArrayRef<Tap> taps,
                   function_ref<Value(Value)> read) {
  Value sum;
  for (const Tap &tap : taps) {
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
                            const Sampling &how) {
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
    return blend(a, Sampler(b, real, how).findTaps(point.drop_back()),
                 [&](Value pixel) {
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
                               const Sampling &how) {
  Sizes points = getSizes(b, grid);
  points.pop_back();
  Type real = getElementTypeOrSelf(grid), i64 = b.getI64Type();
  bool hasWeights = how.mode != Mode::Nearest;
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
    for (Tap tap :
         Sampler(b, real, how).findTaps(x.take_front(coordinates.size()))) {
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
                                Value grid, const Sampling &how) {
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
    SmallVector<Tap> taps;
    for (size_t i = 0; i < tables.size(); i += 2) {
      Value pixel = arith::IndexCastOp::create(b, b.getIndexType(), entries[i]);
      taps.push_back({a.atLeast(pixel, a.index(0)),
                      a.isLess(a.index(-1), pixel),
                      how.mode == Mode::Nearest ? Value() : entries[i + 1]});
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
  Sampling how = {Mode(mode.getInt()), Padding(padding.getInt()),
                  sample.flag("align_corners"),
                  Sizes(ArrayRef(sizes).drop_front(2))};
  return typeOf(input).getDimSize(1) >= kManyChannels && !sample.isForGpu()
             ? sampleChannelsLast(b, input, grid, how)
             : sampleInPlanes(b, input, grid, how);
}

} // namespace mlir::lowering
