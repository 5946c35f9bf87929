#ifndef LOWERING_RUNTIME_CUDA_GPU_H
#define LOWERING_RUNTIME_CUDA_GPU_H

#include "Driver.h"

#include <sys/types.h>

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

  /// Runs `release` with the context current and all its work done. It does
  /// nothing where the context is gone: in a forked child, or at exit.
  template <typename Release> void cleanUp(Release release) const noexcept {
    if (isForked() || driver.cuCtxPushCurrent_v2.unchecked(context) != kSuccess)
      return;
    driver.cuCtxSynchronize.unchecked();
    release();
    leave();
  }

  bool isForked() const;
  bool isCapturing(CUstream stream) const;

  Driver driver;
  CUcontext context = nullptr;
  std::string name;
  /// 80 for sm_80.
  int chip = 0;

private:
  void leave() const;

  CUdevice device = 0;
  pid_t creator;
};

} // namespace lowering::cuda

#endif
