/* What both libraries share. Each maps int32[n] to int32[n]. */

#include "lowering_simulator.h"

const int32_t lowering_abi_version = LOWERING_ABI_VERSION;

enum { SHARED = LOWERING_SHARED_MEMORY, INPUT, OUTPUT };

#define DEFINE_KERNEL(name) void name(LoweringThread *t, const LoweringSlot *a)

static char *address(LoweringThread *t, const LoweringSlot *a, int parameter,
                     int64_t offset) {
  return (char *)(parameter == SHARED ? t->shared : a[parameter].data) + offset;
}

static int32_t get(LoweringThread *t, const LoweringSlot *a, int parameter,
                   int64_t i) {
  int32_t *element = (int32_t *)address(t, a, parameter, i * 4);
  t->load(t, element, parameter, 4, 4);
  return *element;
}

static void put(LoweringThread *t, const LoweringSlot *a, int parameter,
                int64_t i, int32_t value) {
  int32_t *element = (int32_t *)address(t, a, parameter, i * 4);
  t->store(t, element, parameter, 4, 4);
  *element = value;
}

int32_t lowering_prepare(LoweringRuntime *runtime, const LoweringSlot *weights,
                         LoweringSlot *constants) {
  return LOWERING_OK;
}
