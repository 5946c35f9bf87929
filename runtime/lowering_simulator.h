/* What the kernels of a library for `cuda-sim` call in place of the GPU's
   instructions. Operands have the meaning that they have in PTX. */

#ifndef LOWERING_SIMULATOR_H
#define LOWERING_SIMULATOR_H

#include "lowering_device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The `parameter` of an access to shared memory. */
enum { LOWERING_SHARED_MEMORY = -1 };

enum {
  LOWERING_SHUFFLE_BUTTERFLY,
  LOWERING_SHUFFLE_UP,
  LOWERING_SHUFFLE_DOWN,
  LOWERING_SHUFFLE_INDEX
};

/* m16n8k16 for 16-bit floats, and m16n8k8 for TF32. All sum in f32. */
enum { LOWERING_MMA_F16, LOWERING_MMA_BF16, LOWERING_MMA_TF32 };

/* One thread of a launch. A function that finds a fault does not return. */
typedef struct LoweringThread {
  int64_t thread; /* %tid.x */
  int64_t block;  /* %ctaid.x */
  void *shared;

  /* Called before each load and each store. `address` was computed from the
     kernel's `parameter`, and the instruction needs `alignment`. */
  void (*load)(struct LoweringThread *self, const void *address,
               int32_t parameter, int32_t bytes, int32_t alignment);
  void (*store)(struct LoweringThread *self, const void *address,
                int32_t parameter, int32_t bytes, int32_t alignment);

  /* bar.sync 0. Here and below, `site` tells a kernel's instructions apart. */
  void (*barrier)(struct LoweringThread *self, int32_t site);

  /* shfl.sync.MODE.b32 d, a, b, c, membermask */
  int32_t (*shuffle)(struct LoweringThread *self, int32_t site, int32_t mode,
                     int32_t a, int32_t b, int32_t c, int32_t membermask);

  /* ldmatrix.sync.aligned.m8n8.xCOUNT{.trans}.shared.b16 registers, [row] */
  void (*load_matrices)(struct LoweringThread *self, int32_t site,
                        int32_t count, int32_t is_transposed, const void *row,
                        uint32_t *registers);

  /* mma.sync.aligned.row.col. `registers` holds the four of A, the two of B and
     the four of C, which D replaces. */
  void (*mma)(struct LoweringThread *self, int32_t site, int32_t type,
              uint32_t *registers);
} LoweringThread;

typedef void (*LoweringSimulatedKernel)(LoweringThread *thread,
                                        const LoweringSlot *arguments);

#ifdef __cplusplus
}
#endif

#endif
