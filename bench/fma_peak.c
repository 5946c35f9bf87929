// Multiply-adds on registers alone, in enough independent chains to hide their
// latency. Each function takes the best instruction that the CPU has for a
// type.

#if defined(__x86_64__)
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>
#define VECTOR_REGISTER "+v"
#else
#include <arm_neon.h>
#define VECTOR_REGISTER "+w"
#endif

#if defined(__AVX512F__)
enum { kLanes = 16, kChains = 24 };
#define X86(name, ...) _mm512_##name(__VA_ARGS__)
#elif defined(__AVX__)
enum { kLanes = 8, kChains = 12 };
#define X86(name, ...) _mm256_##name(__VA_ARGS__)
#else
enum { kLanes = 4, kChains = 24 };
#endif

typedef float Floats __attribute__((vector_size(kLanes * sizeof(float))));
typedef int Words __attribute__((vector_size(kLanes * sizeof(int))));
typedef long long Bits __attribute__((vector_size(kLanes * sizeof(int))));

// Defines `name`, which returns the number of operations, and
// `name`Instruction. `step` adds `depth` products of `x` to each lane of `sum`.
// The empty assembly keeps the compiler from sharing the products or dropping
// the sums.
#define PEAK(name, instruction, Vector, depth, step)                           \
  const char *name##Instruction = instruction;                                 \
  long name(long iterations) {                                                 \
    Vector x = {0}, chains[kChains] = {0};                                     \
    for (long iteration = 0; iteration < iterations; ++iteration) {            \
      _Pragma("GCC unroll 24") for (int i = 0; i < kChains; ++i) {             \
        Vector sum = chains[i];                                                \
        __asm__ volatile("" : VECTOR_REGISTER(x));                             \
        sum = (Vector)(step);                                                  \
        __asm__ volatile("" : VECTOR_REGISTER(sum));                           \
        chains[i] = sum;                                                       \
      }                                                                        \
    }                                                                          \
    return 2 * iterations * kChains * kLanes * depth;                          \
  }

PEAK(float32, "FMA", Floats, 1, sum + x * x)

#if defined(__AVX512VNNI__)
PEAK(int8, "vpdpbusd", Bits, 4, X86(dpbusd_epi32, sum, x, x))
#elif defined(__AVXVNNI__)
PEAK(int8, "vpdpbusd", Bits, 4, X86(dpbusd_avx_epi32, sum, x, x))
#elif defined(__AVX2__)
// vpmaddubsw would be faster, but it saturates.
PEAK(int8, "vpmaddwd", Words, 2, sum + (Words)X86(madd_epi16, (Bits)x, (Bits)x))
#elif defined(__ARM_FEATURE_DOTPROD)
PEAK(int8, "sdot", Words, 4, vdotq_s32(sum, (int8x16_t)x, (int8x16_t)x))
#endif

#if defined(__AMX_BF16__)
const char *bfloat16Instruction = "tdpbf16ps";

// An iteration does the work of one instruction, to take as long as the
// others'.
long bfloat16(long iterations) {
  static const struct {
    char palette[16];
    short bytes[16];
    char rows[16];
  } shapes = {{1}, {64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16}};
  if (syscall(SYS_arch_prctl, /*request*/ 0x1023, /*tile data*/ 18) != 0)
    return 0;
  _tile_loadconfig(&shapes);
  for (long iteration = 0; iteration < iterations; iteration += 4) {
    _tile_dpbf16ps(0, 4, 5);
    _tile_dpbf16ps(1, 4, 5);
    _tile_dpbf16ps(2, 4, 5);
    _tile_dpbf16ps(3, 4, 5);
  }
  _tile_release();
  return 2 * iterations * 16 * 16 * 32;
}
#elif defined(__AVX512BF16__)
PEAK(bfloat16, "vdpbf16ps", Floats, 2,
     X86(dpbf16_ps, sum, (__m512bh)x, (__m512bh)x))
#endif
