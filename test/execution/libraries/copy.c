/* Copies a vector whose elements have ELEMENT_BYTES each. */

#include "lowering_abi.h"

#include <string.h>

const int32_t lowering_abi_version = LOWERING_ABI_VERSION;

int32_t lowering_prepare(LoweringRuntime *runtime, const LoweringSlot *weights,
                         LoweringSlot *constants) {
  return LOWERING_OK;
}

int32_t lowering_main(LoweringRuntime *runtime, const LoweringSlot *arguments,
                      LoweringSlot *results) {
  int64_t bytes = arguments[1].size * ELEMENT_BYTES;
  results[0].data = runtime->allocate(runtime, bytes);
  results[1].size = arguments[1].size;
  if (bytes > 0)
    memcpy(results[0].data, arguments[0].data, bytes);
  return LOWERING_OK;
}
