/* Launches KERNEL once, on BLOCKS of THREADS with SHARED_BYTES. The numbers in
   OPTIONS are the kernel's own. */

#include "common.h"

static const int options[8] = {OPTIONS};

/* Reverses each block's part. The option leaves out the barrier. */
DEFINE_KERNEL(reverse) {
  int64_t i = t->block * THREADS + t->thread;
  put(t, a, SHARED, t->thread, get(t, a, INPUT, i));
  if (!options[0])
    t->barrier(t, 0);
  put(t, a, OUTPUT, i, get(t, a, SHARED, THREADS - 1 - t->thread));
}

/* Passes values round a ring. The option leaves out the second barrier. */
DEFINE_KERNEL(rotate) {
  int32_t value = get(t, a, INPUT, t->thread);
  for (int iteration = 0; iteration < 3; ++iteration) {
    put(t, a, SHARED, t->thread, value);
    t->barrier(t, 0);
    value = get(t, a, SHARED, (t->thread + 1) % THREADS);
    if (!options[0])
      t->barrier(t, 1);
  }
  put(t, a, OUTPUT, t->thread, value);
}

/* Thread 5 of the last block makes an access: a write or not, its parameter,
   offset, bytes and alignment. */
DEFINE_KERNEL(stray) {
  if (t->block == BLOCKS - 1 && t->thread == 5)
    (options[0] ? t->store : t->load)(t, address(t, a, options[1], options[2]),
                                      options[1], options[3], options[4]);
}

/* Thread 3, then thread 40, uses shared memory that was written before a
   barrier. Each has three options: a write or not, its offset and bytes. */
DEFINE_KERNEL(meet) {
  put(t, a, SHARED, t->thread, 0);
  t->barrier(t, 0);
  const int *own = options + (t->thread == 3 ? 0 : 3);
  if (t->thread == 3 || t->thread == 40)
    (own[0] ? t->store : t->load)(t, address(t, a, SHARED, own[1]), SHARED,
                                  own[2], own[2]);
}

/* Every thread reads a word, which the first of them then writes. */
DEFINE_KERNEL(overwrite_broadcast) {
  put(t, a, SHARED, t->thread, 0);
  t->barrier(t, 0);
  get(t, a, SHARED, 0);
  t->shuffle(t, 1, LOWERING_SHUFFLE_INDEX, 0, 0, 31, -1);
  if (t->thread == 0)
    put(t, a, SHARED, 0, 1);
}

/* Only the first block writes what each one reads. The option hides the read.
 */
DEFINE_KERNEL(inherit) {
  if (t->block == 0)
    put(t, a, SHARED, t->thread, 7);
  t->barrier(t, 0);
  put(t, a, OUTPUT, t->block * THREADS + t->thread,
      options[0] ? ((int32_t *)t->shared)[t->thread]
                 : get(t, a, SHARED, t->thread));
}

enum { EXIT, BARRIER, OTHER_BARRIER, SHUFFLE, PARTIAL_SHUFFLE, MMA };

/* The threads below the first option take the second, and the rest the third.
 */
DEFINE_KERNEL(diverge) {
  uint32_t registers[10] = {0};
  int step = options[t->thread < options[0] ? 1 : 2];
  if (step == BARRIER || step == OTHER_BARRIER)
    t->barrier(t, step);
  if (step == SHUFFLE || step == PARTIAL_SHUFFLE)
    t->shuffle(t, step, LOWERING_SHUFFLE_UP, 0, 1, 0, step == SHUFFLE ? -1 : 1);
  if (step == MMA)
    t->mma(t, step, LOWERING_MMA_F16, registers);
}

/* The options name two threads of the grid, which write the same element. */
DEFINE_KERNEL(collide) {
  int64_t i = t->block * THREADS + t->thread;
  if (i == options[0] || i == options[1])
    put(t, a, OUTPUT, 2, i);
}

/* The options are shfl's mode, b and c. */
DEFINE_KERNEL(shuffle) {
  put(t, a, OUTPUT, t->thread,
      t->shuffle(t, 0, options[0], get(t, a, INPUT, t->thread), options[1],
                 options[2], -1));
}

/* A thread copies four words to shared memory, names the row that `options[2]`
   times its number leads to, and stores four registers. The other options are
   the count, whether to transpose, an offset and whether to omit the barrier.
 */
DEFINE_KERNEL(load_matrices) {
  uint32_t registers[4] = {0};
  for (int i = 0; i < 4; ++i)
    put(t, a, SHARED, t->thread * 4 + i, get(t, a, INPUT, t->thread * 4 + i));
  if (!options[4])
    t->barrier(t, 0);
  int64_t row = t->thread * options[2] % THREADS;
  t->load_matrices(t, 1, options[0], options[1],
                   address(t, a, SHARED, row * 16 + options[3]), registers);
  for (int i = 0; i < 4; ++i)
    put(t, a, OUTPUT, t->thread * 4 + i, registers[i]);
}

/* Each thread has its ten registers in a row. The option is the type. */
DEFINE_KERNEL(mma) {
  uint32_t registers[10];
  for (int i = 0; i < 10; ++i)
    registers[i] = get(t, a, INPUT, t->thread * 10 + i);
  t->mma(t, 0, options[0], registers);
  for (int i = 0; i < 10; ++i)
    put(t, a, OUTPUT, t->thread * 10 + i, registers[i]);
}

#define QUOTE(name) #name
#define NAME_OF(kernel) QUOTE(kernel)

int32_t lowering_main(LoweringRuntime *runtime, const LoweringSlot *arguments,
                      LoweringSlot *results) {
  static const LoweringDeviceKernel kernel = {NAME_OF(KERNEL), KERNEL, "rws",
                                              THREADS, SHARED_BYTES};
  LoweringDevice *device = (LoweringDevice *)runtime;
  int64_t bytes = arguments[1].size * 4;
  results[0].data = runtime->allocate(runtime, bytes);
  results[1] = arguments[1];
  return device->launch(device, &kernel, BLOCKS,
                        (LoweringSlot[]){arguments[0], results[0], results[1]},
                        (int64_t[]){bytes, bytes, 0});
}
