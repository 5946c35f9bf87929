/* Reads or writes one byte at any offset from one of its buffers. */

#include "lowering_abi.h"

const int32_t lowering_abi_version = LOWERING_ABI_VERSION;

enum { CONSTANT, INPUT, RESULT, TEMPORARY, SCRATCH };
enum { BYTES = 24 };

static void *zeros(LoweringRuntime *runtime) {
  volatile char *data = runtime->allocate(runtime, BYTES);
  for (int i = 0; i < BYTES; ++i)
    data[i] = 0;
  return (void *)data;
}

static void touch(const LoweringSlot *buffers, int64_t begin, int64_t end,
                  void *scratch) {
  const int64_t *request = buffers[INPUT].data;
  volatile char *data =
      request[0] == SCRATCH ? scratch : buffers[request[0]].data;
  if (request[2])
    data[request[1]] = 1;
  *(char *)buffers[RESULT].data = data[request[1]];
}

int32_t lowering_prepare(LoweringRuntime *runtime, const LoweringSlot *weights,
                         LoweringSlot *constants) {
  constants[0].data = zeros(runtime);
  return LOWERING_OK;
}

int32_t lowering_main(LoweringRuntime *runtime, const LoweringSlot *arguments,
                      LoweringSlot *results) {
  LoweringSlot buffers[] = {arguments[CONSTANT],
                            arguments[INPUT],
                            {zeros(runtime)},
                            {runtime->allocate(runtime, BYTES)}};
  results[0] = buffers[RESULT];
  return runtime->parallel_for(runtime, touch, buffers, 1, BYTES);
}
