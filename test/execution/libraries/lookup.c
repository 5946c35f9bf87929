/* erf(table + offset)[ids], and the address that `ids` arrived at. */

#include "lowering_abi.h"

#include <math.h>
#include <string.h>

#ifndef VERSION
#define VERSION LOWERING_ABI_VERSION
#endif

enum { ROWS = 8, WIDTH = 4 };

const int32_t lowering_abi_version = VERSION;

int32_t lowering_prepare(LoweringRuntime *runtime, const LoweringSlot *weights,
                         LoweringSlot *constants) {
  const float *table = weights[0].data, *offset = weights[1].data;
  float *rows = runtime->allocate(runtime, sizeof(float[ROWS][WIDTH]));
  for (int i = 0; i < ROWS * WIDTH; ++i)
    rows[i] = erff(table[i] + offset[i % WIDTH]);
  constants[0].data = rows;
  constants[1].data = runtime->allocate(runtime, 0);
  return LOWERING_OK;
}

int32_t lowering_main(LoweringRuntime *runtime, const LoweringSlot *arguments,
                      LoweringSlot *results) {
  const float (*rows)[WIDTH] = arguments[0].data;
  const int64_t *ids = arguments[2].data, count = arguments[3].size;
  if ((uintptr_t)rows % 64 != 0)
    return 1;
  float (*found)[WIDTH] = runtime->allocate(runtime, count * sizeof *found);
  for (int64_t i = 0; i < count; ++i) {
    if (ids[i] < 0 || ids[i] >= ROWS)
      return 2;
    memcpy(found[i], rows[ids[i]], sizeof *found);
  }
  int64_t *address = runtime->allocate(runtime, sizeof *address);
  *address = (intptr_t)ids;
  results[0].data = found;
  results[1].size = count;
  results[2].data = address;
  return LOWERING_OK;
}
