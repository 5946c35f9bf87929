// The part of NVIDIA's cuda.h that the runtime needs, so that building it takes
// no toolkit. test/codegen/cuda/driver/Declarations.cpp compares the two.

#ifndef LOWERING_RUNTIME_CUDA_DRIVERTYPES_H
#define LOWERING_RUNTIME_CUDA_DRIVERTYPES_H

#include <cstddef>

namespace lowering::cuda {

using CUresult = int;
using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUdevice_attribute = int;
using CUfunction_attribute = int;
using CUstreamCaptureStatus = int;

using CUcontext = struct OpaqueContext *;
using CUmodule = struct OpaqueModule *;
using CUfunction = struct OpaqueFunction *;
using CUstream = struct OpaqueStream *;
using CUgraph = struct OpaqueGraph *;
using CUgraphNode = struct OpaqueNode *;
using CUgraphExec = struct OpaqueExecutable *;

constexpr CUresult kSuccess = 0, kOutOfMemory = 2;
constexpr CUdevice_attribute kMajorVersion = 75, kMinorVersion = 76;
constexpr CUfunction_attribute kMostDynamicSharedBytes = 8;
constexpr CUstreamCaptureStatus kNotCapturing = 0;
constexpr int kHostMemory = 1, kDeviceMemory = 2;

struct CUDA_KERNEL_NODE_PARAMS {
  CUfunction function;
  unsigned grid[3], block[3], sharedBytes;
  void **parameters, **extra;
  void *kernel;
  CUcontext context;
};

struct CopiedSide {
  size_t origin[4];
  int memoryType;
  void *host;
  CUdeviceptr device;
  void *array, *reserved;
  size_t pitch, height;
};

struct CUDA_MEMCPY3D {
  CopiedSide source, target;
  size_t bytes, height, depth;
};

} // namespace lowering::cuda

#endif
