#include "Warp.h"

#include "Fault.h"
#include "lowering_simulator.h"

#include <cstring>

using namespace lowering;
using namespace lowering::simulator;

int simulator::shuffleSource(int32_t mode, int lane, int32_t b, int32_t c) {
  int operand = b & 31, clamp = c & 31, segmentMask = (c >> 8) & 31;
  int first = lane & segmentMask, limit = first | (clamp & ~segmentMask);
  auto upToLimit = [&](int source) { return source <= limit ? source : lane; };
  switch (mode) {
  case LOWERING_SHUFFLE_UP:
    return lane - operand >= limit ? lane - operand : lane;
  case LOWERING_SHUFFLE_DOWN:
    return upToLimit(lane + operand);
  case LOWERING_SHUFFLE_BUTTERFLY:
    return upToLimit(lane ^ operand);
  case LOWERING_SHUFFLE_INDEX:
    return upToLimit(first | (operand & ~segmentMask));
  default:
    throw Fault("shfl has no mode ", mode);
  }
}

/// Each four lanes get a row, or a column, and each of them two neighbours.
void simulator::loadMatrices(int count, bool isTransposed,
                             const PerLane<const void *> &rows,
                             const PerLane<uint32_t *> &registers) {
  for (int matrix = 0; matrix < count; ++matrix) {
    uint16_t elements[kMatrixRows][kMatrixRows];
    for (int row = 0; row < kMatrixRows; ++row)
      std::memcpy(elements[row], rows[matrix * kMatrixRows + row],
                  kMatrixRowBytes);
    for (int lane = 0; lane < kLanes; ++lane) {
      int group = lane / 4, first = lane % 4 * 2;
      auto element = [&](int i) -> uint32_t {
        return isTransposed ? elements[i][group] : elements[group][i];
      };
      registers[lane][matrix] = element(first) | element(first + 1) << 16;
    }
  }
}

static float asFloat(uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Each of these gives element `i` of a fragment. The low half comes first.

static uint32_t halfAt(const uint32_t *fragment, int i) {
  return (fragment[i / 2] >> (i % 2 * 16)) & 0xFFFF;
}

static float f16At(const uint32_t *fragment, int i) {
  uint32_t bits = halfAt(fragment, i), sign = (bits & 0x8000) << 16;
  uint32_t magnitude = (bits & 0x7FFF) << 13;
  if ((bits & 0x7C00) == 0x7C00)
    return asFloat(sign | 0x7F800000 | magnitude);
  // The exponents' biases differ by this much.
  return asFloat(sign | magnitude) * 0x1p112f;
}

static float bf16At(const uint32_t *fragment, int i) {
  return asFloat(halfAt(fragment, i) << 16);
}

static float tf32At(const uint32_t *fragment, int i) {
  return asFloat(fragment[i] & ~uint32_t{0x1FFF});
}

/// A register holds `Run` neighbours along k. Lanes come in groups of four,
/// which share a row of A, a column of B and a row of C. A's second and fourth
/// registers, and C's last two, are eight rows further down. The second half of
/// the registers of A and of B has the second half of k.
template <int Run, float (*ElementAt)(const uint32_t *, int)>
static void multiply(const PerLane<uint32_t *> &registers) {
  constexpr int kRows = 16, kColumns = 8, kDepth = 8 * Run;
  constexpr int kFirstOfB = 4, kFirstOfC = 6;
  float a[kRows][kDepth], b[kDepth][kColumns], product[kRows][kColumns];
  for (int lane = 0; lane < kLanes; ++lane) {
    int group = lane / 4, first = lane % 4 * Run;
    for (int i = 0; i < 4 * Run; ++i)
      a[group + i / Run % 2 * 8][first + i % Run + i / Run / 2 * kDepth / 2] =
          ElementAt(registers[lane], i);
    for (int i = 0; i < 2 * Run; ++i)
      b[first + i % Run + i / Run * kDepth / 2][group] =
          ElementAt(registers[lane] + kFirstOfB, i);
  }
  for (int row = 0; row < kRows; ++row) {
    float sums[kColumns] = {};
    for (int k = 0; k < kDepth; ++k)
      for (int column = 0; column < kColumns; ++column)
        sums[column] += a[row][k] * b[k][column];
    std::memcpy(product[row], sums, sizeof sums);
  }
  for (int lane = 0; lane < kLanes; ++lane)
    for (int i = 0; i < 4; ++i) {
      uint32_t &c = registers[lane][kFirstOfC + i];
      float d =
          product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2] + asFloat(c);
      std::memcpy(&c, &d, sizeof d);
    }
}

void simulator::multiplyMatrices(int32_t type,
                                 const PerLane<uint32_t *> &registers) {
  switch (type) {
  case LOWERING_MMA_F16:
    return multiply<2, f16At>(registers);
  case LOWERING_MMA_BF16:
    return multiply<2, bf16At>(registers);
  case LOWERING_MMA_TF32:
    return multiply<1, tf32At>(registers);
  default:
    throw Fault("mma has no type ", type);
  }
}
