// The rules are those of docs/composites.md.

#include "graph/GridTaps.h"

#include "graph/ResizeTaps.h"

namespace mlir::lowering {

namespace {
/// Builds the scalar arithmetic that finds the taps of a point.
class Sampler : Arithmetic {
public:
  Sampler(Arithmetic a, const GridSampling &how) : Arithmetic(a), how(how) {}

  SmallVector<GridTap> findTaps(ValueRange coordinates);

private:
  SmallVector<GridTap> findAxisTaps(Value coordinate, Value size);
  /// Eager has another kernel for those.
  bool isOfVolume() const { return how.sizes.size() == 3; }
  Value fold(Value position, Value size);
  GridTap createTap(Value position, Value size, Value weight, bool mayLeave);

  const GridSampling &how;
};
} // namespace

int64_t countTaps(GridMode mode) {
  if (mode == GridMode::Nearest)
    return 1;
  return mode == GridMode::Bicubic ? 4 : 2;
}

/// Brings a position inside, unless the padding is zeros.
Value Sampler::fold(Value position, Value size) {
  if (how.padding == GridPadding::Zeros)
    return position;
  Value last = minus(size, number(1));
  if (how.padding == GridPadding::Reflection) {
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
GridTap Sampler::createTap(Value position, Value size, Value weight,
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

SmallVector<GridTap> Sampler::findAxisTaps(Value coordinate, Value size) {
  Value length = toReal(size), one = number(1), half = number(0.5);
  Value shifted = plus(coordinate, one);
  Value step = times(how.alignsCorners ? minus(length, one) : length, half);
  Value position = times(shifted, step);
  // The last bit decides the nearest pixel beside a tie.
  if (!how.alignsCorners)
    position = isOfVolume()
                   ? minus(position, half)
                   : math::FmaOp::create(b, shifted, step, number(-0.5));
  bool hasZeros = how.padding == GridPadding::Zeros;
  if (how.mode != GridMode::Bicubic)
    position = fold(position, length);
  if (how.mode == GridMode::Nearest)
    return {
        createTap(math::RoundEvenOp::create(b, position), size, {}, hasZeros)};
  Value base = floor(position), t = minus(position, base);
  if (how.mode == GridMode::Bilinear)
    return {createTap(base, size, minus(one, t), hasZeros),
            createTap(plus(base, one), size, t, /*mayLeave=*/true)};
  return llvm::map_to_vector(llvm::seq(4), [&](int tap) {
    return createTap(fold(plus(base, number(tap - 1)), length), size,
                     weighCubicTap(*this, index(tap), t), hasZeros);
  });
}

SmallVector<GridTap> Sampler::findTaps(ValueRange coordinates) {
  SmallVector<int64_t> shape = decomposeMixedValues(how.sizes).first;
  bool isSmall = ShapedType::isStaticShape(shape) &&
                 ShapedType::getNumElements(shape) <= INT32_MAX;
  Type count = b.getIntegerType(isSmall ? 32 : 64);
  // A product of zero-extended halves takes one instruction.
  auto widen = [&](Value x) {
    return createConversion(b, x, count, /*isUnsigned=*/true);
  };
  SmallVector<GridTap> taps = {{createInteger(b, count, 0), {}, {}}};
  for (auto [coordinate, given] : llvm::zip_equal(coordinates, how.sizes)) {
    Value size = toValue(b, given);
    SmallVector<GridTap> along = findAxisTaps(coordinate, size), next;
    for (const GridTap &outer : taps) {
      for (GridTap tap : along) {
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
  for (GridTap &tap : taps)
    tap.index = arith::IndexCastUIOp::create(b, b.getIndexType(), tap.index);
  return taps;
}

SmallVector<GridTap> findTaps(Arithmetic a, const GridSampling &how,
                              ValueRange coordinates) {
  return Sampler(a, how).findTaps(coordinates);
}

} // namespace mlir::lowering
