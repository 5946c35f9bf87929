#include "GpuCall.h"

#include <algorithm>
#include <cstring>

using namespace lowering::cuda;

/// A long loop starts on the GPU while the host is still going through it.
constexpr size_t kMostWaitingSteps = 4096;

GpuCall::GpuCall(Queue &queue, Allocator allocator, Interruption &interruption)
    : DeviceServices(interruption), queue(queue), driver(queue.getGpu().driver),
      scope(queue.getGpu()), allocator(std::move(allocator)),
      isCaptured(queue.getGpu().isCapturing(queue.stream)) {}

int32_t GpuCall::finish(int32_t status) {
  rethrowFailure();
  if (failedCheck != LOWERING_OK)
    return failedCheck;
  if (status != LOWERING_OK && openChecks.empty())
    return status;
  if (hasSubmitted || isCaptured || status != LOWERING_OK)
    submit();
  else
    queue.replay(work);
  return !openChecks.empty() && settle() != LOWERING_OK ? failedCheck : status;
}

int32_t GpuCall::onLaunch(const LoweringDeviceKernel *kernel, int64_t blocks,
                          const LoweringSlot *arguments, const int64_t *) {
  if (blocks > 0)
    work.addLaunch(*kernel, queue.modules->findFunction(*kernel), blocks,
                   arguments);
  limitBacklog();
  return LOWERING_OK;
}

int32_t GpuCall::onCopy(void *to, const void *from, int64_t bytes) {
  if (bytes > 0)
    work.addCopy(Work::Kind::Copy, to, from, bytes);
  limitBacklog();
  return LOWERING_OK;
}

int32_t GpuCall::onRead(void *to, const void *from, int64_t bytes) {
  refuseCapture("a value on the GPU decides its control flow or a size");
  int64_t &value = queue.getMailbox().value;
  work.addCopy(Work::Kind::CopyToHost, &value, from, bytes);
  submit();
  int32_t status = settle();
  std::memcpy(to, &value, bytes);
  return status;
}

int32_t GpuCall::onExpect(const void *flag, int32_t failure) {
  refuseCapture("it checks values on the GPU, such as indices");
  work.addCopy(Work::Kind::CopyToHost,
               &queue.getMailbox().flags[openChecks.size()], flag, 1);
  openChecks.push_back(failure);
  if (openChecks.size() < Queue::Mailbox::kFlags)
    return LOWERING_OK;
  submit();
  return settle();
}

const void *GpuCall::onLiteral(const void *data, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const void *>(
      queue.modules->findLiteral(data, bytes, queue.stream));
}

/// Launches run one after another, so they can all use the same memory.
void *GpuCall::onScratch(int64_t bytes) {
  if (!scratchData || bytes > scratchBytes) {
    // Doubling bounds the memory of the blocks that were outgrown.
    scratchBytes = std::max(bytes, 2 * scratchBytes);
    scratchData = allocator(scratchBytes);
  }
  return scratchData;
}

void GpuCall::refuseCapture(const char *reason) const {
  if (isCaptured)
    throw std::runtime_error(
        std::string("the model cannot be captured in a CUDA graph, since ") +
        reason + "; call it outside the capture");
}

void GpuCall::submit() {
  hasSubmitted = true;
  work.submit(driver, queue.stream);
  work.clear();
}

void GpuCall::limitBacklog() {
  if (work.size() >= kMostWaitingSteps)
    submit();
}

int32_t GpuCall::settle() {
  driver.cuStreamSynchronize(queue.stream);
  for (size_t i = 0; i < openChecks.size() && failedCheck == LOWERING_OK; ++i)
    if (!queue.getMailbox().flags[i])
      failedCheck = openChecks[i];
  openChecks.clear();
  return failedCheck;
}
