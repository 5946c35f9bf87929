// Short Fourier transforms as straight code, with one signal in each lane.

#ifndef LOWERING_CPU_BUTTERFLIES_H
#define LOWERING_CPU_BUTTERFLIES_H

#include "cpu/Reals.h"

namespace mlir::lowering {

struct Complex {
  Real real, imag;

  Complex conjugate() const { return {real, -imag}; }
  Complex timesI() const { return {-imag, real}; }
};

Complex operator+(Complex x, Complex y);
Complex operator-(Complex x, Complex y);
Complex operator*(Complex x, Complex y);

using Signal = SmallVector<Complex, 0>;

/// The forward transform, of a power of two or an odd number of elements.
Signal transformShort(ArrayRef<Complex> signal);

} // namespace mlir::lowering

#endif
