/* The interface between a compiled library and whatever calls it. */

#ifndef LOWERING_ABI_H
#define LOWERING_ABI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A library exports the version it was built for as
   `const int32_t lowering_abi_version`. A runtime also serves older ones:
   version 1 assumes nothing about the contents of scratch, version 2 never
   polls, and version 3 writes to no argument. */
#define LOWERING_ABI_VERSION 4

/* A library exports a symbol of this name if its code uses Intel's AMX. Linux
   ends a process that does so without having asked, so the runtime must ask. */
#define LOWERING_USES_AMX "lowering_uses_amx"

/* A positive status N means that the manifest's check N - 1 failed. */
enum {
  LOWERING_OK = 0,
  LOWERING_OUT_OF_MEMORY = -1,
  LOWERING_INTERRUPTED = -4
};

/* The `site` of a kernel that is linked in, whose arguments are its own. */
enum { LOWERING_EXTERNAL_SITE = -2 };

/* A tensor is passed as one slot for its dense row-major data, followed by one
   slot for each of its dynamic sizes. Booleans take a byte each. */
typedef union LoweringSlot {
  void *data;
  int64_t size;
} LoweringSlot;

/* Runs the tasks in [begin, end). No other thread uses `scratch` meanwhile.
   Its first four bytes, if it has as many, are zero, or else all of it is as
   earlier tasks of the same `parallel_for` left it. */
typedef void (*LoweringTasks)(const LoweringSlot *arguments, int64_t begin,
                              int64_t end, void *scratch);

/* The services of one call. All memory is aligned to 64 bytes. */
typedef struct LoweringRuntime {
  /* Returns null only on failure. Compiled code never frees: when the call
     ends, the runtime takes back every block that is not a result. */
  void *(*allocate)(struct LoweringRuntime *self, int64_t bytes);

  /* Runs the tasks in [0, count) once each and returns a status when all are
     done. Neighbouring tasks share data, so a thread should get a range.
     After any status but OK, some may not have run.

     A `count` of 0 only polls whether the caller has interrupted the call. A
     task may do that too, and should return unless the status is OK. */
  int32_t (*parallel_for)(struct LoweringRuntime *self, LoweringTasks tasks,
                          const LoweringSlot *arguments, int64_t count,
                          int64_t scratch_bytes);

  /* Before `lowering_main` runs a kernel, it writes here the position of that
     call among the manifest's sites. A profiler reads it in `parallel_for`,
     whose `arguments` are then the kernel's. */
  int64_t site;
} LoweringRuntime;

/* What the `LoweringRuntime` of a library for a CPU is the start of. */
typedef struct LoweringHost {
  LoweringRuntime runtime;

  /* Comes before the `parallel_for` whose tasks overwrite these bytes of an
     argument. The runtime puts them back unless the call succeeds. If it cannot
     save them, that `parallel_for` runs nothing and fails. */
  void (*remember)(LoweringRuntime *self, void *data, int64_t bytes);
} LoweringHost;

/* A library exports two functions of this type:
     lowering_prepare: weights -> constants
     lowering_main:    constants, then inputs -> outputs
   Each result is a whole block from `allocate`, shared with no other result,
   and is valid only if the status is OK. Neither writes to an argument, with
   one exception: on a CPU, the new value of state or of a written input may be
   made in that argument, and the result is then the argument itself. So it must
   share no memory with another. */
typedef int32_t (*LoweringFunction)(LoweringRuntime *runtime,
                                    const LoweringSlot *arguments,
                                    LoweringSlot *results);

#ifdef __cplusplus
}
#endif

#endif
