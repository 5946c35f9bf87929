// Reads memory once, and does as little else as it can.

#include <stddef.h>

#if defined(__AVX512F__)
enum { kVectorBytes = 64 };
#elif defined(__AVX__)
enum { kVectorBytes = 32 };
#else
enum { kVectorBytes = 16 };
#endif

enum { kStep = 128 / kVectorBytes };

typedef long Vector __attribute__((vector_size(kVectorBytes)));

// Reads `streams` equal parts side by side, since a prefetcher may need several
// to fill the bus. The result depends on every byte, so no load is dropped.
long readAll(const Vector *start, size_t bytes, size_t streams) {
  size_t length = bytes / sizeof(Vector) / streams;
  Vector sums[kStep] = {0};
  for (size_t at = 0; at + kStep <= length; at += kStep)
    for (size_t stream = 0; stream < streams; ++stream)
#pragma GCC unroll 8
      for (int i = 0; i < kStep; ++i)
        sums[i] ^= start[stream * length + at + i];
  long result = 0;
  for (int i = 0; i < kStep; ++i)
    for (size_t lane = 0; lane < sizeof(Vector) / sizeof(long); ++lane)
      result ^= sums[i][lane];
  return result;
}
