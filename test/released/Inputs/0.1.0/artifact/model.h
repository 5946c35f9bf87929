/* Describes the artifact in this folder, for lowering_model.h. To use several in
   one program, define LOWERING_DESCRIPTION as another name before each. */

#include <lowering_model.h>

#if defined(LOWERING_DESCRIPTION) || !defined(LOWERING_MODEL_185bd4f9879734c2)
#ifndef LOWERING_DESCRIPTION
#define LOWERING_MODEL_185bd4f9879734c2
#define LOWERING_DESCRIPTION lowering_description
#endif

static inline const LoweringDescription *LOWERING_DESCRIPTION(void) {
  static const int64_t inputs_0[] = {LOWERING_DYNAMIC};
  static const int64_t inputs_1[] = {3};
  static const int64_t inputs_2[] = {4, 3};
  static const LoweringSpec inputs[] = {
      {"ids", LOWERING_I64, 1, inputs_0},
      {"seen", LOWERING_F32, 1, inputs_1},
      {"grid", LOWERING_F32, 2, inputs_2},
      {0, LOWERING_ABSENT, 0, 0}};
  static const int64_t results_0[] = {LOWERING_DYNAMIC, LOWERING_DYNAMIC, 8};
  static const int64_t results_1[] = {LOWERING_DYNAMIC};
  static const int64_t results_2[] = {2, 2};
  static const int64_t results_3[] = {8};
  static const int64_t results_4[] = {3};
  static const LoweringSpec results[] = {
      {"output['mixed']", LOWERING_F32, 3, results_0},
      {"output['large']", LOWERING_I64, 1, results_1},
      {"output['rest'][0]", LOWERING_F32, 2, results_2},
      {"output['rest'][1]", LOWERING_F32, 1, results_3},
      {"seen", LOWERING_F32, 1, results_4},
      {0, LOWERING_ABSENT, 0, 0}};
  static const LoweringCondition conditions[] = {
      {"#0 #0 S #4 < #0 = #64 #0 #0 S < #0 = &", "expected sizes with 4 <= ids.shape[0] <= 64"},
      {"#8 #0 #0 S * #16 % #0 =", "expected sizes with ((8*ids.shape[0]) % 16) == 0"},
      {"#8 #0 #0 S * #16 #0 #0 S #2 / F * =", "expected sizes with (8*ids.shape[0]) == (16*(ids.shape[0] // 2))"},
      {"#0 #0 S #0 #0 S #2 / F % #0 =", "expected sizes with (ids.shape[0] % (ids.shape[0] // 2)) == 0"},
      {"#0 #0 S #0 #0 S #2 / F / F #2 =", "expected sizes with (ids.shape[0] // (ids.shape[0] // 2)) == 2"},
      {"#8 #0 #0 S #2 / F * #0 #0 S #0 #0 S #2 / F / F * #0 < #0 =", "expected sizes with 8*(ids.shape[0] // 2)*(ids.shape[0] // (ids.shape[0] // 2)) >= 0"},
      {"#0 #0 S #0 #0 S #2 / F / F #0 #0 S #0 #0 S #2 / F / F * #0 < #0 =", "expected sizes with (ids.shape[0] // (ids.shape[0] // 2))*(ids.shape[0] // (ids.shape[0] // 2)) >= 0"},
      {"#1 #0 #0 S #0 #0 S #2 / F / F M #0 #0 S #0 #0 S #2 / F / F =", "expected sizes with max(1, ids.shape[0] // (ids.shape[0] // 2)) == (ids.shape[0] // (ids.shape[0] // 2))"},
      {"#8 #0 #0 S #0 #0 S #2 / F / F * #8 < #0 =", "expected sizes with 8*(ids.shape[0] // (ids.shape[0] // 2)) >= 8"},
      {"#1 #0 #0 S #0 #0 S #2 / F / F <", "expected sizes with 1 < (ids.shape[0] // (ids.shape[0] // 2))"},
      {"#8 #1 #0 #0 S #0 #0 S #2 / F / F M * #8 = #0 =", "expected sizes with (8*max(1, ids.shape[0] // (ids.shape[0] // 2))) != 8"},
      {"#1 #0 #0 S #2 / F <", "expected sizes with 1 < (ids.shape[0] // 2)"},
      {"#0 #0 S #0 #0 S #2 / F / F #0 #0 S #0 #0 S #2 / F / F * #0 #0 S #2 / F * #0 < #0 =", "expected sizes with (ids.shape[0] // (ids.shape[0] // 2))*(ids.shape[0] // (ids.shape[0] // 2))*(ids.shape[0] // 2) >= 0"},
      {"#1 #0 #0 S #0 #0 S #2 / F / F M #1 #0 #0 S #0 #0 S #2 / F / F M #1 #0 #0 S #0 #0 S #2 / F / F M * <", "expected sizes with max(1, ids.shape[0] // (ids.shape[0] // 2)) < max(1, ids.shape[0] // (ids.shape[0] // 2))*max(1, ids.shape[0] // (ids.shape[0] // 2))"},
      {"#0 #0 S #2 / F #0 #0 S #0 #0 S #2 / F / F * #0 < #0 =", "expected sizes with (ids.shape[0] // 2)*(ids.shape[0] // (ids.shape[0] // 2)) >= 0"},
      {"#0 #0 S #2 / F #0 #0 S = #0 =", "expected sizes with (ids.shape[0] // 2) != ids.shape[0]"},
      {"#8 #0 #0 S #2 / F * #0 #0 S #0 #0 S #2 / F / F * #0 = #0 =", "expected sizes with (8*(ids.shape[0] // 2)*(ids.shape[0] // (ids.shape[0] // 2))) != 0"},
      {"#8 #0 #0 S #2 / F * #0 #0 S #0 #0 S #2 / F / F * #1 = #0 =", "expected sizes with (8*(ids.shape[0] // 2)*(ids.shape[0] // (ids.shape[0] // 2))) != 1"},
      {"#0 #0 S #0 #0 S #2 / F / F #1 = #0 =", "expected sizes with (ids.shape[0] // (ids.shape[0] // 2)) != 1"},
      {"#0 #0 S #2 / F #1 = #0 =", "expected sizes with (ids.shape[0] // 2) != 1"},
      {"#0 #0 S #0 #0 S #2 / F / F #0 = #0 =", "expected sizes with (ids.shape[0] // (ids.shape[0] // 2)) != 0"},
      {"#0 #0 S #0 #0 S #2 / F / F #0 #0 S #0 #0 S #2 / F / F * #0 = #0 =", "expected sizes with (ids.shape[0] // (ids.shape[0] // 2))*(ids.shape[0] // (ids.shape[0] // 2)) != 0"},
      {"#0 #0 S #0 #0 S #2 / F / F #0 #0 S #0 #0 S #2 / F / F * #1 = #0 =", "expected sizes with (ids.shape[0] // (ids.shape[0] // 2))*(ids.shape[0] // (ids.shape[0] // 2)) != 1"},
      {"#0 #0 S #0 #0 S #2 / F / F #0 #0 S #0 #0 S #2 / F / F * #0 #0 S #2 / F * #0 = #0 =", "expected sizes with ((ids.shape[0] // (ids.shape[0] // 2))*(ids.shape[0] // (ids.shape[0] // 2))*(ids.shape[0] // 2)) != 0"},
      {"#0 #0 S #0 #0 S #2 / F / F #0 #0 S #0 #0 S #2 / F / F * #0 #0 S #2 / F * #1 = #0 =", "expected sizes with ((ids.shape[0] // (ids.shape[0] // 2))*(ids.shape[0] // (ids.shape[0] // 2))*(ids.shape[0] // 2)) != 1"},
      {"#0 #0 S #2 / F #0 #0 S #0 #0 S #2 / F / F * #0 = #0 =", "expected sizes with ((ids.shape[0] // 2)*(ids.shape[0] // (ids.shape[0] // 2))) != 0"},
      {"#0 #0 S #2 / F #0 #0 S #0 #0 S #2 / F / F * #1 = #0 =", "expected sizes with ((ids.shape[0] // 2)*(ids.shape[0] // (ids.shape[0] // 2))) != 1"},
      {"#8 #0 #0 S * #8 #0 #0 S #2 / F * #0 #0 S #0 #0 S #2 / F / F * =", "expected sizes with (8*ids.shape[0]) == (8*(ids.shape[0] // 2)*(ids.shape[0] // (ids.shape[0] // 2)))"},
      {0, 0}};
  static const char *const features[] = {
      "avx",
      "avx2",
      "bmi",
      "bmi2",
      "f16c",
      "fma",
      "lzcnt",
      "popcnt",
      "sse3",
      "sse4.1",
      "sse4.2",
      "ssse3",
      0};
  static const char *const checks[] = {
      "aten.embedding.default at model.py:24 in module 'table': index out of bounds for the embedding table; every index must be in [0, 9)",
      0};
  static const LoweringSpan stored[] = {
      {608, 288},
      {896, 32},
      {928, 32},
      {960, 32},
      {992, 256},
      {1248, 32},
      {0, 0}};
  static const LoweringSpan state[] = {
      {576, 32},
      {0, 0}};
  static const LoweringSpan initial_state[] = {
      {544, 32},
      {0, 0}};
  static const LoweringDescription description = {
      1, 3, 5, 1, inputs, results,
      "x86_64", features,
      "185bd4f9879734c2548c9224f9dc3dfc00fac45f2b028378a9fc0a26a6de04dd",
      "582f2da5c67be88e1152eebeb1a893c1a63ef5f47d6b04428764e2ae0eede8c8",
      checks, conditions, 1, 6, 6,
      stored, state, initial_state};
  return &description;
}

#undef LOWERING_DESCRIPTION
#endif
