#ifndef LOWERING_RUNTIME_CUDA_DRIVERCALLS_H
#define LOWERING_RUNTIME_CUDA_DRIVERCALLS_H

/// `CALL(symbol, parameter types...)` for each function that the runtime calls.
/// All return a `CUresult`, and all are in the drivers of CUDA 12.0 and later.
// clang-format off
#define LOWERING_DRIVER_CALLS(CALL)                                            \
  CALL(cuInit, unsigned)                                                       \
  CALL(cuGetErrorString, CUresult, const char **)                              \
  CALL(cuDeviceGet, CUdevice *, int)                                           \
  CALL(cuDeviceGetName, char *, int, CUdevice)                                 \
  CALL(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)              \
  CALL(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                        \
  CALL(cuDevicePrimaryCtxRelease_v2, CUdevice)                                 \
  CALL(cuCtxPushCurrent_v2, CUcontext)                                         \
  CALL(cuCtxPopCurrent_v2, CUcontext *)                                        \
  CALL(cuCtxSynchronize, void)                                                 \
  CALL(cuModuleLoadData, CUmodule *, const void *)                             \
  CALL(cuModuleUnload, CUmodule)                                               \
  CALL(cuModuleGetFunction, CUfunction *, CUmodule, const char *)              \
  CALL(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)              \
  CALL(cuMemAlloc_v2, CUdeviceptr *, size_t)                                   \
  CALL(cuMemFree_v2, CUdeviceptr)                                              \
  CALL(cuMemHostAlloc, void **, size_t, unsigned)                              \
  CALL(cuMemFreeHost, void *)                                                  \
  CALL(cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream)      \
  CALL(cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)            \
  CALL(cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)       \
  CALL(cuStreamSynchronize, CUstream)                                          \
  CALL(cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *)                 \
  CALL(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned,     \
       unsigned, unsigned, unsigned, CUstream, void **, void **)               \
  CALL(cuGraphCreate, CUgraph *, unsigned)                                     \
  CALL(cuGraphDestroy, CUgraph)                                                \
  CALL(cuGraphAddKernelNode_v2, CUgraphNode *, CUgraph, const CUgraphNode *,   \
       size_t, const CUDA_KERNEL_NODE_PARAMS *)                                \
  CALL(cuGraphAddMemcpyNode, CUgraphNode *, CUgraph, const CUgraphNode *,      \
       size_t, const CUDA_MEMCPY3D *, CUcontext)                               \
  CALL(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph,                    \
       unsigned long long)                                                     \
  CALL(cuGraphExecKernelNodeSetParams_v2, CUgraphExec, CUgraphNode,            \
       const CUDA_KERNEL_NODE_PARAMS *)                                        \
  CALL(cuGraphExecMemcpyNodeSetParams, CUgraphExec, CUgraphNode,               \
       const CUDA_MEMCPY3D *, CUcontext)                                       \
  CALL(cuGraphLaunch, CUgraphExec, CUstream)                                   \
  CALL(cuGraphExecDestroy, CUgraphExec)
// clang-format on

#endif
