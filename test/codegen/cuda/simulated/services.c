/* Runs the host's code SCENARIO, on an input `x` and an output `y`. */

#include "common.h"

#include <string.h>

#define DEFINE_SCENARIO(name)                                                  \
  int32_t name(LoweringDevice *d, int32_t *x, int32_t *y, int64_t bytes)

DEFINE_KERNEL(increment) {
  if (t->thread < a[2].size)
    put(t, a, OUTPUT, t->thread, get(t, a, INPUT, t->thread) + 1);
}

DEFINE_KERNEL(look_up) {
  if (t->thread == 0)
    put(t, a, OUTPUT, 0, get(t, a, INPUT, get(t, a, INPUT, 1)));
}

static int32_t run(LoweringDevice *d, LoweringSimulatedKernel code,
                   const void *from, void *to, int64_t bytes) {
  LoweringDeviceKernel kernel = {"step", code, "rws", 32, 0};
  LoweringSlot slots[] = {{(void *)from}, {to}, {.size = bytes / 4}};
  return d->launch(d, &kernel, 1, slots, (int64_t[]){bytes, bytes, 0});
}

DEFINE_SCENARIO(nothing) { return LOWERING_OK; }

DEFINE_SCENARIO(too_large) { return LOWERING_TOO_LARGE; }

DEFINE_SCENARIO(out_of_memory) {
  return d->runtime.allocate(&d->runtime, INT64_C(1) << 60)
             ? LOWERING_OK
             : LOWERING_OUT_OF_MEMORY;
}

DEFINE_SCENARIO(in_place) {
  d->copy(d, y, x, bytes);
  run(d, increment, y, y, bytes);
  return run(d, increment, y, y, bytes);
}

DEFINE_SCENARIO(through_scratch) {
  static const int32_t table[] = {10, 20, 30, 40};
  void *scratch = d->scratch(d, bytes);
  run(d, increment, d->literal(d, table, bytes), scratch, bytes);
  return run(d, increment, scratch, y, bytes);
}

DEFINE_SCENARIO(fresh_scratch) {
  d->copy(d, d->scratch(d, bytes), x, bytes);
  return d->copy(d, y, d->scratch(d, bytes), bytes);
}

DEFINE_SCENARIO(alignment) {
  y[0] = (uintptr_t)x % 16;
  return d->copy(d, y + 1, x + 1, bytes - 4);
}

/* Each of the first two elements is a flag. */
DEFINE_SCENARIO(checks) {
  if (d->expect(d, x, 1) || d->expect(d, x + 1, 2))
    return 3;
  return d->copy(d, y, x, bytes);
}

/* Returns the second element as its status. A `read` that hid the check's
   failure would lead to a fault. */
DEFINE_SCENARIO(check_then_read) {
  int32_t value = 0;
  d->expect(d, x, 1);
  if (d->read(d, &value, x + 1, 4) != LOWERING_OK)
    return 3;
  return x[0] ? value : d->copy(d, x, y, bytes);
}

DEFINE_SCENARIO(check_then_look_up) {
  d->expect(d, x, 1);
  return run(d, look_up, x, y, bytes);
}

DEFINE_SCENARIO(stale_scratch) {
  void *old = d->scratch(d, bytes);
  d->scratch(d, bytes);
  return run(d, increment, x, old, bytes);
}

DEFINE_SCENARIO(host_memory) {
  int32_t table[4] = {0};
  return run(d, increment, table, y, bytes);
}

DEFINE_SCENARIO(long_parameter) { return run(d, increment, x, y, bytes + 4); }

DEFINE_SCENARIO(written_argument) { return run(d, increment, y, x, bytes); }

DEFINE_SCENARIO(long_copy) { return d->copy(d, y + 1, x, bytes); }

DEFINE_SCENARIO(overlapping_copy) { return d->copy(d, y + 1, y, bytes - 4); }

DEFINE_SCENARIO(long_read) { return d->read(d, (int32_t[4]){0}, x, 16); }

DEFINE_SCENARIO(stray_flag) { return d->expect(d, (char *)x + bytes, 1); }

DEFINE_SCENARIO(many_parameters) {
  static char letters[514];
  static LoweringSlot slots[513];
  static int64_t lengths[513];
  memset(letters, 's', 513);
  LoweringDeviceKernel kernel = {"step", increment, letters, 32, 0};
  return d->launch(d, &kernel, 1, slots, lengths);
}

int32_t lowering_main(LoweringRuntime *runtime, const LoweringSlot *arguments,
                      LoweringSlot *results) {
  int64_t bytes = arguments[1].size * 4;
  results[0].data = runtime->allocate(runtime, bytes);
  results[1] = arguments[1];
  return SCENARIO((LoweringDevice *)runtime, arguments[0].data, results[0].data,
                  bytes);
}
