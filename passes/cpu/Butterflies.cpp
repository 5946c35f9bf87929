#include "cpu/Butterflies.h"

#include <cmath>

namespace mlir::lowering {

Complex operator+(Complex x, Complex y) {
  return {x.real + y.real, x.imag + y.imag};
}

Complex operator-(Complex x, Complex y) {
  return {x.real - y.real, x.imag - y.imag};
}

Complex operator*(Complex x, Complex y) {
  return {fma(x.real, y.real, -(x.imag * y.imag)),
          fma(x.real, y.imag, x.imag * y.real)};
}

/// `exp(-2 pi i step / order)`, as literals.
static Complex getRoot(size_t step, size_t order) {
  long double angle = -2 * std::acos(-1.0L) * (step % order) / order;
  return {double(std::cos(angle)), double(std::sin(angle))};
}

static Complex addScaled(Complex sum, Complex x, Real factor) {
  return {fma(x.real, factor, sum.real), fma(x.imag, factor, sum.imag)};
}

/// Two frequencies that mirror each other share their sums, and so do two such
/// elements.
static Signal transformOdd(ArrayRef<Complex> x) {
  size_t count = x.size();
  Signal sums, differences, result(count, x[0]);
  for (size_t j = 1; 2 * j < count; ++j) {
    sums.push_back(x[j] + x[count - j]);
    differences.push_back(x[j] - x[count - j]);
    result[0] = result[0] + sums.back();
  }
  for (size_t k = 1; 2 * k < count; ++k) {
    Complex root = getRoot(k, count);
    Complex even = addScaled(x[0], sums[0], root.real);
    Complex odd = {differences[0].real * root.imag,
                   differences[0].imag * root.imag};
    for (size_t j = 2; 2 * j < count; ++j) {
      root = getRoot(j * k, count);
      even = addScaled(even, sums[j - 1], root.real);
      odd = addScaled(odd, differences[j - 1], root.imag);
    }
    result[k] = even + odd.timesI();
    result[count - k] = even - odd.timesI();
  }
  return result;
}

Signal transformShort(ArrayRef<Complex> signal) {
  size_t count = signal.size();
  if (count % 2 == 1)
    return transformOdd(signal);
  Signal halves[2], result(signal);
  for (auto [j, element] : llvm::enumerate(signal))
    halves[j % 2].push_back(element);
  Signal even = transformShort(halves[0]), odd = transformShort(halves[1]);
  for (size_t k = 0; 2 * k < count; ++k) {
    Complex turned = k == 0           ? odd[k]
                     : 4 * k == count ? Complex{odd[k].imag, -odd[k].real}
                                      : odd[k] * getRoot(k, count);
    result[k] = even[k] + turned;
    result[k + count / 2] = even[k] - turned;
  }
  return result;
}

} // namespace mlir::lowering
