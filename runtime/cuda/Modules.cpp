#include "Modules.h"

#include <algorithm>

using namespace lowering::cuda;

/// A kernel must ask for more than this.
constexpr int64_t kDefaultSharedBytes = 48 << 10;

Modules::~Modules() {
  const Driver &driver = gpu->driver;
  for (const auto &loaded : modules)
    gpu->discard([&driver, module = loaded.second] {
      driver.cuModuleUnload.unchecked(module);
    });
  for (const auto &literal : literals)
    gpu->discard([&driver, copy = literal.second] {
      driver.cuMemFree_v2.unchecked(copy);
    });
}

static const LoweringImage *after(const LoweringImage *image) {
  return reinterpret_cast<const LoweringImage *>(
      reinterpret_cast<const char *>(image + 1) + image->bytes);
}

CUmodule Modules::load(const LoweringDeviceKernel &kernel) const {
  CUmodule module = nullptr;
  const auto *image = static_cast<const LoweringImage *>(kernel.code);
  // A driver may be too old for a cubin, and can still compile the PTX.
  for (; !image->is_ptx; image = after(image))
    if (image->chip / 10 == gpu->chip / 10 && image->chip <= gpu->chip &&
        gpu->driver.cuModuleLoadData.unchecked(&module, image + 1) == kSuccess)
      return module;
  gpu->driver.cuModuleLoadData(&module, image + 1);
  return module;
}

CUfunction Modules::findFunction(const LoweringDeviceKernel &kernel) {
  std::lock_guard lock(mutex);
  if (auto known = functions.find(&kernel); known != functions.end())
    return known->second;
  if (!modules.count(kernel.code))
    modules.emplace(kernel.code, load(kernel));
  CUfunction function = nullptr;
  gpu->driver.cuModuleGetFunction(&function, modules[kernel.code], kernel.name);
  if (kernel.shared_bytes > kDefaultSharedBytes)
    gpu->driver.cuFuncSetAttribute(function, kMostDynamicSharedBytes,
                                   int(kernel.shared_bytes));
  return functions[&kernel] = function;
}

CUdeviceptr Modules::findLiteral(const void *data, int64_t bytes,
                                 CUstream stream) {
  std::lock_guard lock(mutex);
  if (auto known = literals.find({data, bytes}); known != literals.end())
    return known->second;
  const Driver &driver = gpu->driver;
  if (gpu->isCapturing(stream))
    throw std::runtime_error("the model has constants to upload; call it once "
                             "before capturing it in a CUDA graph");
  CUdeviceptr copy = 0;
  driver.cuMemAlloc_v2(&copy, std::max<int64_t>(bytes, 1));
  try {
    if (bytes > 0)
      driver.cuMemcpyHtoDAsync_v2(copy, data, bytes, stream);
    driver.cuStreamSynchronize(stream);
  } catch (const DriverError &) {
    driver.cuMemFree_v2.unchecked(copy);
    throw;
  }
  return literals[{data, bytes}] = copy;
}
