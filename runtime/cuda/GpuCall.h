#ifndef LOWERING_RUNTIME_CUDA_GPUCALL_H
#define LOWERING_RUNTIME_CUDA_GPUCALL_H

#include "DeviceServices.h"
#include "Queue.h"

#include <functional>

namespace lowering::cuda {

/// The services of one call into a library for `cuda`. They collect the work,
/// and submit it when the library needs a value or returns.
class GpuCall : public DeviceServices {
public:
  /// Gives device memory that lasts as long as the call's work, or throws.
  using Allocator = std::function<void *(int64_t bytes)>;

  GpuCall(Queue &queue, Allocator allocator, Interruption &interruption);

  /// Submits what is left, and gives the call's status from the entry point's.
  /// It waits for the GPU only if the call has checks.
  int32_t finish(int32_t status);

private:
  void *onAllocate(int64_t bytes) override { return allocator(bytes); }
  int32_t onLaunch(const LoweringDeviceKernel *kernel, int64_t blocks,
                   const LoweringSlot *arguments,
                   const int64_t *bytes) override;
  int32_t onCopy(void *to, const void *from, int64_t bytes) override;
  int32_t onRead(void *to, const void *from, int64_t bytes) override;
  int32_t onExpect(const void *flag, int32_t failure) override;
  const void *onLiteral(const void *data, int64_t bytes) override;
  void *onScratch(int64_t bytes) override;

  void refuseCapture(const char *reason) const;
  void submit();
  void limitBacklog();
  /// Waits for what has been submitted, and looks at its checks.
  int32_t settle();

  Queue &queue;
  const Driver &driver;
  Gpu::Scope scope;
  Allocator allocator;
  Work work;
  bool isCaptured, hasSubmitted = false;
  /// The failure that each flag of the mailbox stands for.
  std::vector<int32_t> openChecks;
  int32_t failedCheck = LOWERING_OK;
  void *scratchData = nullptr;
  int64_t scratchBytes = 0;
};

} // namespace lowering::cuda

#endif
