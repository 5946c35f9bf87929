#include "Sha256.h"

#include <cmath>

using namespace lowering;

constexpr size_t kBlockBytes = 64;

/// The standard's constants: 32 bits of the fraction of each prime's root.
template <size_t count>
static std::array<uint32_t, count> rootsOfPrimes(double degree) {
  std::array<uint32_t, count> fractions = {};
  int prime = 1;
  for (uint32_t &fraction : fractions) {
    ++prime;
    for (int factor = 2; factor < prime;)
      if (prime % factor++ == 0)
        ++prime, factor = 2;
    double root = std::pow(prime, 1 / degree);
    fraction = uint32_t(std::ldexp(root - std::floor(root), 32));
  }
  return fractions;
}

static uint32_t rotate(uint32_t x, int count) {
  return x >> count | x << (32 - count);
}

Sha256::Sha256() : state(rootsOfPrimes<8>(2)) {}

void Sha256::add(std::string_view bytes) {
  length += bytes.size();
  pending += bytes;
  size_t done = 0;
  for (; done + kBlockBytes <= pending.size(); done += kBlockBytes)
    compress(&pending[done]);
  pending.erase(0, done);
}

std::string Sha256::finish() {
  std::string padding = "\x80";
  padding.resize(1 + (2 * kBlockBytes - 9 - pending.size()) % kBlockBytes);
  for (int shift = 56; shift >= 0; shift -= 8)
    padding += char(length * 8 >> shift);
  add(padding);
  std::string digits;
  for (uint32_t word : state)
    for (int shift = 28; shift >= 0; shift -= 4)
      digits += "0123456789abcdef"[word >> shift & 15];
  return digits;
}

void Sha256::compress(const char *block) {
  static const std::array<uint32_t, 64> constants = rootsOfPrimes<64>(3);
  std::array<uint32_t, 64> words = {};
  for (size_t i = 0; i < kBlockBytes; ++i)
    words[i / 4] = words[i / 4] << 8 | uint8_t(block[i]);
  for (size_t i = 16; i < words.size(); ++i) {
    uint32_t far = words[i - 15], near = words[i - 2];
    words[i] = words[i - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) +
               words[i - 7] +
               (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
  }
  std::array<uint32_t, 8> work = state;
  for (size_t i = 0; i < words.size(); ++i) {
    auto [a, b, c, d, e, f, g, h] = work;
    uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
                     ((e & f) ^ (~e & g)) + constants[i] + words[i];
    uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) +
                      ((a & b) ^ (a & c) ^ (b & c));
    work = {first + second, a, b, c, d + first, e, f, g};
  }
  for (size_t i = 0; i < state.size(); ++i)
    state[i] += work[i];
}
