#include "support/Winograd.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "support/Builders.h"

#include <cmath>

namespace mlir::lowering {

constexpr int64_t kTaps = 3;

// In floats, the usual points 1 and 2 make the largest error five times as
// large.
Winograd::Winograd(ImplicitLocOpBuilder &b, int64_t patch, bool isInteger)
    : b(b), patch(patch), isInteger(isInteger),
      points(patch == 2  ? SmallVector<double>{1}
             : isInteger ? SmallVector<double>{1, 2}
                         : SmallVector<double>{0.75, 1.5}) {}

/// What makes a line of the filter's factors whole.
static int64_t getLineScale(int64_t patch) { return patch == 2 ? 2 : 24; }

static int countScaleBits(int64_t patch) {
  return 2 * llvm::countr_zero(uint64_t(getLineScale(patch)));
}

std::pair<int64_t, int64_t> Winograd::splitChannels(int64_t patch,
                                                    int64_t channels) {
  constexpr int64_t kLargestWindowSum = kTaps * kTaps * 255 * 128;
  int64_t mostPairs =
      (INT32_MAX >> countScaleBits(patch)) / kLargestWindowSum / 2;
  int64_t pairs = llvm::divideCeilSigned(channels, 2);
  int64_t parts =
      std::max<int64_t>(llvm::divideCeilSigned(pairs, mostPairs), 1);
  return {parts, 2 * llvm::divideCeilSigned(pairs, parts)};
}

/// `sum + factor * x`, where a null `sum` is zero.
Value Winograd::addScaled(Value sum, double factor, Value x) {
  if (!sum && factor == 1)
    return x;
  if (isInteger) {
    Value term = b.createOrFold<arith::MulIOp>(
        x, createInteger(b, x.getType(), std::llround(factor)));
    return sum ? arith::AddIOp::create(b, sum, term) : term;
  }
  if (sum && std::abs(factor) == 1)
    return factor > 0 ? Value(arith::AddFOp::create(b, sum, x))
                      : Value(arith::SubFOp::create(b, sum, x));
  Value number = createFloat(b, x.getType(), factor);
  return sum ? createMultiplyAdd(b, x, number, sum)
             : Value(arith::MulFOp::create(b, x, number));
}

/// Weighs `line` by the coefficients of the product of `x^2 - point^2` over all
/// points but `skipped`.
Value Winograd::applyRoots(ValueRange line, double skipped) {
  SmallVector<double> coefficients = {1};
  for (double point : points) {
    if (point == skipped)
      continue;
    coefficients.push_back(0);
    for (size_t i = coefficients.size() - 1; i > 0; --i)
      coefficients[i] -= point * point * coefficients[i - 1];
  }
  Value sum;
  for (auto [i, coefficient] : llvm::enumerate(coefficients))
    sum = addScaled(sum, coefficient, line[2 * (coefficients.size() - 1 - i)]);
  return sum;
}

Winograd::Line Winograd::transformInputLine(ValueRange line) {
  Line factors = {applyRoots(line, 0)};
  for (double point : points) {
    Value even = applyRoots(line.drop_front(2), point);
    Value odd = applyRoots(line.drop_front(1), point);
    factors.append({addScaled(even, point, odd), addScaled(even, -point, odd)});
  }
  factors.push_back(applyRoots(line.drop_front(1), 0));
  return factors;
}

Winograd::Line Winograd::transformOutputLine(ValueRange line) {
  Line pixels(patch);
  pixels.front() = line.front();
  pixels.back() = addScaled({}, isInteger ? 2 : 1, line.back());
  for (auto [pair, point] : llvm::enumerate(points)) {
    Value plus = line[2 * pair + 1], minus = line[2 * pair + 2];
    Value parts[] = {addScaled(plus, 1, minus), addScaled(plus, -1, minus)};
    for (auto [i, pixel] : llvm::enumerate(pixels))
      pixel = addScaled(pixel, std::pow(point, i), parts[i % 2]);
  }
  return pixels;
}

/// The filter's polynomial at each point, over the product of that point's
/// distances from the others.
Winograd::Line Winograd::getFilterFactors(Value position, Type type) {
  SmallVector<double> all = {0};
  for (double point : points)
    all.append({point, -point});
  auto create = [&](double factor) {
    return isInteger ? createInteger(b, type, std::llround(factor))
                     : createFloat(b, type, factor);
  };
  // The whole scale would overflow here, so the output's transform has a half.
  Line factors = {create(0), create(0),
                  create(isInteger ? double(getLineScale(patch)) / 2 : 1)};
  for (auto [row, point] : llvm::enumerate(all)) {
    double scale = isInteger ? double(getLineScale(patch)) : 1;
    for (double other : all)
      scale /= other == point ? 1 : point - other;
    Value isHere =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, position,
                              arith::ConstantIndexOp::create(b, int64_t(row)));
    for (auto [i, factor] : llvm::enumerate(factors))
      factor = arith::SelectOp::create(
          b, isHere, create(scale * std::pow(point, i)), factor);
  }
  return factors;
}

Winograd::Line
Winograd::transformSquare(ValueRange square, int64_t side,
                          Line (Winograd::*transformLine)(ValueRange)) {
  SmallVector<Line> columns;
  for (int64_t row = 0; row < side; ++row) {
    Line line = (this->*transformLine)(square.slice(row * side, side));
    columns.resize(line.size());
    for (auto [column, value] : llvm::zip_equal(columns, line))
      column.push_back(value);
  }
  Line result(columns.size() * columns.size());
  for (auto [x, column] : llvm::enumerate(columns))
    for (auto [y, value] : llvm::enumerate((this->*transformLine)(column)))
      result[y * columns.size() + x] = value;
  return result;
}

SmallVector<Value> Winograd::transformInput(ValueRange square) {
  return transformSquare(square, patch + 2, &Winograd::transformInputLine);
}

SmallVector<Value> Winograd::transformOutput(ValueRange square) {
  Line pixels =
      transformSquare(square, patch + 2, &Winograd::transformOutputLine);
  if (!isInteger)
    return pixels;
  int bits = countScaleBits(patch);
  APInt odd(32, getLineScale(patch) * getLineScale(patch) >> bits);
  int64_t inverse = odd.multiplicativeInverse().getSExtValue();
  for (Value &pixel : pixels)
    pixel = arith::ShRSIOp::create(b, addScaled({}, double(inverse), pixel),
                                   createInteger(b, pixel.getType(), bits));
  return pixels;
}

/// Whether `taps` are whole numbers, and not all zero.
static Value areCounts(ImplicitLocOpBuilder &b, ValueRange taps) {
  Value allWhole = arith::ConstantIntOp::create(b, 1, 1);
  Value anySet = arith::ConstantIntOp::create(b, 0, 1);
  for (Value tap : taps) {
    Value isWhole = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, tap,
                                          math::FloorOp::create(b, tap));
    Value isSet = arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, tap,
                                        createFloat(b, tap.getType(), 0));
    allWhole = arith::AndIOp::create(b, allWhole, isWhole);
    anySet = arith::OrIOp::create(b, anySet, isSet);
  }
  return arith::AndIOp::create(b, allWhole, anySet);
}

constexpr int64_t kRowDim = 2, kColumnDim = 3;

/// The nine taps, for a map of the filter's rank.
static SmallVector<Input> readTaps(Value packed) {
  MLIRContext *context = packed.getContext();
  SmallVector<Input> taps(
      kTaps * kTaps, {packed, getLoops(context, typeOf(packed).getRank())});
  for (auto [i, tap] : llvm::enumerate(taps)) {
    tap.index[kRowDim] = getAffineConstantExpr(int64_t(i) / kTaps, context);
    tap.index[kColumnDim] = getAffineConstantExpr(int64_t(i) % kTaps, context);
  }
  return taps;
}

Value Winograd::markCounts(Value packed) {
  Sizes sizes = getSizes(b, packed);
  sizes[kRowDim] = sizes[kColumnDim] = b.getIndexAttr(1);
  auto mark = [](ImplicitLocOpBuilder &b, ValueRange taps) -> Value {
    return arith::SelectOp::create(b, areCounts(b, taps),
                                   createFloat(b, b.getF32Type(), NAN),
                                   createFloat(b, b.getF32Type(), 0));
  };
  return createMap(b, sizes, b.getF32Type(), readTaps(packed), mark)
      .getResult(0);
}

Value Winograd::transformFilter(Value packed, Value marks, Type arithmetic) {
  Sizes sizes = getSizes(b, packed);
  sizes[kRowDim] = sizes[kColumnDim] = b.getIndexAttr(patch + 2);
  SmallVector<Input> inputs = readTaps(packed);
  if (marks)
    inputs.push_back({marks, inputs.front().index});

  Type element = isInteger ? Type(b.getI16Type()) : b.getF32Type();
  auto compute = [&](ImplicitLocOpBuilder &inner, ValueRange narrow) -> Value {
    Value zero =
        arith::ConstantOp::create(inner, inner.getZeroAttr(arithmetic));
    auto getFactors = [&](int64_t dim) {
      return Winograd(inner, patch, isInteger)
          .getFilterFactors(linalg::IndexOp::create(inner, dim), arithmetic);
    };
    Line down = getFactors(kRowDim), across = getFactors(kColumnDim);
    Value weight =
        marks ? createConversion(inner, narrow.back(), arithmetic) : zero;
    for (int64_t row = 0; row < kTaps; ++row) {
      Value sum = zero;
      for (auto [factor, tap] :
           llvm::zip(across, narrow.drop_front(row * kTaps)))
        sum = createMultiplyAdd(inner, factor,
                                createConversion(inner, tap, arithmetic), sum);
      weight = createMultiplyAdd(inner, down[row], sum, weight);
    }
    return createConversion(inner, weight, element);
  };
  return createMap(b, sizes, element, inputs, compute).getResult(0);
}

} // namespace mlir::lowering
