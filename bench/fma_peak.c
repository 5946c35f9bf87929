// Multiply-adds on registers alone, in enough independent chains to hide their
// latency.

#if defined(__AVX512F__)
enum { kLanes = 16, kChains = 24 };
#elif defined(__AVX__)
enum { kLanes = 8, kChains = 12 };
#else
enum { kLanes = 4, kChains = 24 };
#endif

typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));

// Returns the number of operations. `values` holds a factor, and takes a sum so
// that none is dropped.
long multiplyAdd(long iterations, float *values) {
  Vector factor = values[0] + (Vector){0}, chains[kChains];
  for (int i = 0; i < kChains; ++i)
    chains[i] = factor + (float)i;
  for (long iteration = 0; iteration < iterations; ++iteration) {
#pragma GCC unroll 24
    for (int i = 0; i < kChains; ++i)
      chains[i] = chains[i] * factor + factor;
  }
  for (int i = 0; i < kChains; ++i)
    for (int lane = 0; lane < kLanes; ++lane)
      values[1] += chains[i][lane];
  return 2 * iterations * kChains * kLanes;
}
