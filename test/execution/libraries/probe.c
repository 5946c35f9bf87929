/* Runs parallel loops as its input says, and reports on each task. */

#include "lowering_abi.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

typedef struct {
  int64_t count, loops, scratchBytes, arenaBytes;
  int64_t together;     /* No task ends before this many have started. */
  int64_t firstIsLast;  /* Task 0 ends after all the others. */
  _Atomic int64_t gate; /* If 1, the call makes it 2 and waits for 0. */
} Request;

typedef struct {
  _Atomic int64_t runs;
  int64_t thread;
} Report;

typedef struct {
  Request *request;
  Report *reports;
  _Atomic int64_t started, ended, status;
  int64_t loop; /* From 1 to 15. */
} State;

enum { NEVER_HAPPENED = 1, BAD_SCRATCH, BAD_ARENA };

const int32_t lowering_abi_version = LOWERING_ABI_VERSION;

/* The deadline only turns a hang into a failure. */
#define AWAIT(state, condition)                                                \
  for (time_t start = time(0); !(condition) && !(state)->status;               \
       sched_yield())                                                          \
    if (time(0) - start > 60)                                                  \
  (state)->status = NEVER_HAPPENED

static void runTasks(const LoweringSlot *arguments, int64_t begin, int64_t end,
                     void *scratch) {
  State *state = arguments[0].data;
  const Request *request = state->request;
  volatile unsigned char *bytes = scratch;
  for (int64_t task = begin; task < end; ++task) {
    /* Scratch starts with zeros, or with the mark of this loop's tasks. */
    if (request->scratchBytes >= 4 && bytes[3] && bytes[3] >> 4 != state->loop)
      state->status = BAD_SCRATCH;
    unsigned char mark = (unsigned char)(state->loop << 4 | task % 16);
    memset(scratch, mark, request->scratchBytes);
    ++state->started;
    AWAIT(state, state->started >= request->together);
    if (task == 0 && request->firstIsLast)
      AWAIT(state, state->ended == request->count - 1);
    if ((uintptr_t)scratch % 64 != 0 ||
        (request->scratchBytes && bytes[request->scratchBytes - 1] != mark))
      state->status = BAD_SCRATCH;
    ++state->reports[task].runs;
    state->reports[task].thread = (int64_t)pthread_self();
    ++state->ended;
  }
}

int32_t lowering_prepare(LoweringRuntime *runtime, const LoweringSlot *weights,
                         LoweringSlot *constants) {
  return LOWERING_OK;
}

int32_t lowering_main(LoweringRuntime *runtime, const LoweringSlot *arguments,
                      LoweringSlot *results) {
  Request *request = arguments[0].data;
  void *arena = runtime->allocate(runtime, request->arenaBytes);
  Report *reports = runtime->allocate(runtime, request->count * sizeof(Report));
  if (!arena || !reports)
    return LOWERING_OUT_OF_MEMORY;
  if ((uintptr_t)arena % 64 != 0)
    return BAD_ARENA;
  memset(arena, 1, request->arenaBytes);
  memset(reports, 0, request->count * sizeof(Report));

  State state = {request, reports};
  if (request->gate == 1) {
    request->gate = 2;
    AWAIT(&state, request->gate == 0);
  }
  LoweringSlot slot = {&state};
  for (int64_t loop = 0; loop < request->loops; ++loop) {
    state.started = state.ended = 0;
    state.loop = loop % 15 + 1;
    int32_t status = runtime->parallel_for(
        runtime, runTasks, &slot, request->count, request->scratchBytes);
    if (status != LOWERING_OK)
      return status;
    if (state.ended != request->count)
      return NEVER_HAPPENED;
  }
  results[0].data = reports;
  results[1].size = request->count;
  return (int32_t)state.status;
}
