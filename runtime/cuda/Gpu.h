#ifndef LOWERING_RUNTIME_CUDA_GPU_H
#define LOWERING_RUNTIME_CUDA_GPU_H

#include "Driver.h"

#include <functional>
#include <mutex>
#include <sys/types.h>
#include <vector>

namespace lowering::cuda {

/// One GPU, through its primary context, which is also PyTorch's.
class Gpu {
public:
  Gpu(const char *driverPath, int ordinal);
  ~Gpu();

  /// Makes the context current on this thread for as long as it lives.
  class Scope {
  public:
    explicit Scope(const Gpu &gpu);
    Scope(const Scope &) = delete;
    ~Scope();

  private:
    const Gpu &gpu;
  };

  /// Destructors run whenever Python collects garbage, and releasing anything
  /// then could ruin a stream capture. So they leave it for `releaseDiscarded`.
  void discard(std::function<void()> release) const;
  /// Waits for all of the GPU's work, if there is anything to release.
  void releaseDiscarded() const;

  bool isForked() const;
  bool isCapturing(CUstream stream) const;

  Driver driver;
  CUcontext context = nullptr;
  std::string name;
  /// 80 for sm_80.
  int chip = 0;

private:
  CUdevice device = 0;
  pid_t creator;
  mutable std::mutex mutex;
  mutable std::vector<std::function<void()>> discarded;
};

} // namespace lowering::cuda

#endif
