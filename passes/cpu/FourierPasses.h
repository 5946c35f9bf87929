// Stockham's fast Fourier transform, between two buffers of a task's scratch.
// Each lane has a signal of its own, so no pass moves anything between lanes.

#ifndef LOWERING_CPU_FOURIERPASSES_H
#define LOWERING_CPU_FOURIERPASSES_H

#include "cpu/Butterflies.h"
#include "emit/Elements.h"

namespace mlir::lowering {

/// A buffer has a vector for each element's real part, then one for its
/// imaginary part. A real signal counts as half as many such elements.
class FourierPasses {
public:
  /// The second buffer starts `spacing` numbers after the first.
  FourierPasses(Code &code, Elements &elements, FourierOp op, int64_t lanes,
                const Address &buffers, const Index &spacing);

  /// Transforms the first buffer, and returns the one that has the result.
  Address run();

private:
  /// Where a pass reads, and the products of the radices before it and from it
  /// on.
  struct Stage {
    Index from, done, rest;
  };

  Complex load(const Index &buffer, const Index &element);
  void store(Complex value, const Index &buffer, const Index &element);
  /// `exp(-2 pi i step / length)`, or its conjugate for the inverse.
  Complex loadRoot(const Index &step);

  /// Calls `visit` with the first element that a butterfly reads, the first
  /// that it writes, and the step between the roots that turn its results.
  void visitButterflies(
      const Stage &stage, const Index &radix,
      function_ref<void(const Index &, const Index &, const Index &)> visit);
  void passUnrolled(const Stage &stage, int64_t radix);
  void passInLoops(const Stage &stage, const Index &radix);
  Stage advance(const Stage &stage, const Index &radix);
  Index runStatic();
  Index runDynamic();
  Value passAny(const Stage &stage, ArrayRef<int64_t> radices);
  void untangle(const Index &buffer);

  Code &code;
  Elements &elements;
  FourierOp op;
  Arithmetic unit;
  int64_t lanes;
  Address buffers;
  Index spacing, count;
};

} // namespace mlir::lowering

#endif
