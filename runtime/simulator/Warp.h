// The instructions that the lanes of a warp run together, as the PTX ISA
// defines them.

#ifndef LOWERING_RUNTIME_SIMULATOR_WARP_H
#define LOWERING_RUNTIME_SIMULATOR_WARP_H

#include <array>
#include <cstdint>

namespace lowering::simulator {

constexpr int kLanes = 32;
/// The matrices of ldmatrix are 8 by 8 elements of 16 bits.
constexpr int kMatrixRows = 8, kMatrixRowBytes = 16;

template <typename T> using PerLane = std::array<T, kLanes>;

/// The lane whose `a` shfl.sync gives to `lane`.
int shuffleSource(int32_t mode, int lane, int32_t b, int32_t c);

/// ldmatrix. Only the first `count * kMatrixRows` of `rows` are read.
void loadMatrices(int count, bool isTransposed,
                  const PerLane<const void *> &rows,
                  const PerLane<uint32_t *> &registers);

/// mma.sync, on the registers that `LoweringThread::mma` takes.
void multiplyMatrices(int32_t type, const PerLane<uint32_t *> &registers);

} // namespace lowering::simulator

#endif
