/* What a library for the CUDA target needs beyond lowering_abi.h. Its entry
   points run on the host, and every tensor's data is an address on the device,
   aligned to 16 bytes. */

#ifndef LOWERING_DEVICE_H
#define LOWERING_DEVICE_H

#include "lowering_abi.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  /* A tensor or a size is above LOWERING_MOST_DEVICE_ELEMENTS. */
  LOWERING_TOO_LARGE = -2,
  /* A service below failed, and the runtime knows why. */
  LOWERING_DEVICE_FAILED = -3
};

/* Kernels compute their indices in 32 bits. */
#define LOWERING_MOST_DEVICE_ELEMENTS 2000000000

/* One form of some kernels' code. `bytes` bytes follow it, a multiple of 16,
   and then the next image. Cubins come first. The last image is PTX, which ends
   in a zero byte. */
typedef struct LoweringImage {
  int32_t chip; /* 80 for sm_80. */
  int32_t is_ptx;
  int64_t bytes;
} LoweringImage;

typedef struct LoweringDeviceKernel {
  const char *name;
  /* A `LoweringImage`, which kernels may share. In a library for the simulator,
     it is a `LoweringSimulatedKernel`. */
  const void *code;
  /* A letter for each parameter: `r` is a buffer that is only read, `w` one
     that may be read and written, and `s` a scalar in the low bytes of its
     slot. A `w` overlaps no other buffer. */
  const char *parameters;
  /* Of each block, along x. It is a multiple of 32. */
  int64_t threads;
  /* Dynamic shared memory, which may be above 48 KiB. There is no other. */
  int64_t shared_bytes;
} LoweringDeviceKernel;

/* The services of one call. Their work takes effect in the order of the calls,
   but may wait until `read` or the end of the call. Those that return a pointer
   return null when memory runs out. */
typedef struct LoweringDevice {
  /* `allocate` gives device memory, and `parallel_for` only polls. */
  LoweringRuntime runtime;

  /* `blocks` is the grid's size along x, and may be 0. `bytes` has the length
     of each argument that is a buffer. Both arrays are valid only meanwhile. */
  int32_t (*launch)(struct LoweringDevice *self,
                    const LoweringDeviceKernel *kernel, int64_t blocks,
                    const LoweringSlot *arguments, const int64_t *bytes);

  /* Within the device. `bytes` may be 0. */
  int32_t (*copy)(struct LoweringDevice *self, void *to, const void *from,
                  int64_t bytes);

  /* Waits for the earlier work, and copies at most 8 bytes to the host. If an
     earlier `expect` has failed, it returns that failure. */
  int32_t (*read)(struct LoweringDevice *self, void *to, const void *from,
                  int64_t bytes);

  /* If the byte at `flag` is zero once the earlier work is done, the call ends
     with the status `failure`, whatever the entry point returns. The first
     failure counts. Later work may still run, and may overwrite the byte. */
  int32_t (*expect)(struct LoweringDevice *self, const void *flag,
                    int32_t failure);

  /* A copy on the device of constant data of the library. */
  const void *(*literal)(struct LoweringDevice *self, const void *data,
                         int64_t bytes);

  /* Device memory for the launches up to the next call of `scratch`. */
  void *(*scratch)(struct LoweringDevice *self, int64_t bytes);
} LoweringDevice;

#ifdef __cplusplus
}
#endif

#endif
