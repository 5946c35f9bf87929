#ifndef LOWERING_RUNTIME_CUDA_MODULES_H
#define LOWERING_RUNTIME_CUDA_MODULES_H

#include "Gpu.h"
#include "lowering_device.h"

#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace lowering::cuda {

/// The kernels and literals of one library on one GPU, each loaded when it is
/// first needed. Many threads may use it, each within a `Gpu::Scope`.
class Modules {
public:
  explicit Modules(std::shared_ptr<const Gpu> gpu) : gpu(std::move(gpu)) {}
  ~Modules();

  CUfunction findFunction(const LoweringDeviceKernel &kernel);

  /// The first request waits for `stream`, after which any stream may read it.
  CUdeviceptr findLiteral(const void *data, int64_t bytes, CUstream stream);

  const std::shared_ptr<const Gpu> gpu;

private:
  CUmodule load(const LoweringDeviceKernel &kernel) const;

  std::mutex mutex;
  std::unordered_map<const void *, CUmodule> modules;
  std::unordered_map<const LoweringDeviceKernel *, CUfunction> functions;
  std::map<std::pair<const void *, int64_t>, CUdeviceptr> literals;
};

} // namespace lowering::cuda

#endif
