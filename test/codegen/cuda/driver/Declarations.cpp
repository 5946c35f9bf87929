// Compiles only if the runtime declares the driver as NVIDIA's cuda.h does.

#include "cuda/DriverCalls.h"
#include "cuda/DriverTypes.h"

#include <cuda.h>
#include <type_traits>

namespace ours = lowering::cuda;

#define SAME_SIGNATURE(symbol, ...)                                            \
  static_assert(std::is_same_v<decltype(symbol), CUresult(__VA_ARGS__)>);
LOWERING_DRIVER_CALLS(SAME_SIGNATURE)

#define SAME_SIZE(type) static_assert(sizeof(ours::type) == sizeof(type))
SAME_SIZE(CUresult);
SAME_SIZE(CUdevice);
SAME_SIZE(CUdeviceptr);
SAME_SIZE(CUdevice_attribute);
SAME_SIZE(CUfunction_attribute);
SAME_SIZE(CUstreamCaptureStatus);
SAME_SIZE(CUDA_KERNEL_NODE_PARAMS);
SAME_SIZE(CUDA_MEMCPY3D);

#define SAME_PLACE(type, own, theirs)                                          \
  static_assert(offsetof(ours::type, own) == offsetof(type, theirs))
SAME_PLACE(CUDA_KERNEL_NODE_PARAMS, function, func);
SAME_PLACE(CUDA_KERNEL_NODE_PARAMS, grid, gridDimX);
SAME_PLACE(CUDA_KERNEL_NODE_PARAMS, block, blockDimX);
SAME_PLACE(CUDA_KERNEL_NODE_PARAMS, sharedBytes, sharedMemBytes);
SAME_PLACE(CUDA_KERNEL_NODE_PARAMS, parameters, kernelParams);
SAME_PLACE(CUDA_MEMCPY3D, source.memoryType, srcMemoryType);
SAME_PLACE(CUDA_MEMCPY3D, source.device, srcDevice);
SAME_PLACE(CUDA_MEMCPY3D, target.memoryType, dstMemoryType);
SAME_PLACE(CUDA_MEMCPY3D, target.host, dstHost);
SAME_PLACE(CUDA_MEMCPY3D, target.device, dstDevice);
SAME_PLACE(CUDA_MEMCPY3D, bytes, WidthInBytes);
SAME_PLACE(CUDA_MEMCPY3D, height, Height);
SAME_PLACE(CUDA_MEMCPY3D, depth, Depth);

static_assert(ours::kSuccess == CUDA_SUCCESS);
static_assert(ours::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(ours::kMajorVersion ==
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(ours::kMinorVersion ==
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(ours::kMostDynamicSharedBytes ==
              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(ours::kNotCapturing == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(ours::kHostMemory == CU_MEMORYTYPE_HOST);
static_assert(ours::kDeviceMemory == CU_MEMORYTYPE_DEVICE);
