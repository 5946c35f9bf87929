#include "Gpu.h"

#include <unistd.h>

using namespace lowering::cuda;

Gpu::Gpu(const char *driverPath, int ordinal)
    : driver(driverPath), creator(getpid()) {
  driver.cuDeviceGet(&device, ordinal);
  char text[256] = {};
  driver.cuDeviceGetName(text, sizeof(text) - 1, device);
  name = text;
  int major = 0, minor = 0;
  driver.cuDeviceGetAttribute(&major, kMajorVersion, device);
  driver.cuDeviceGetAttribute(&minor, kMinorVersion, device);
  chip = 10 * major + minor;
  driver.cuDevicePrimaryCtxRetain(&context, device);
}

Gpu::~Gpu() {
  discarded.clear();
  if (!isForked())
    driver.cuDevicePrimaryCtxRelease_v2.unchecked(device);
}

bool Gpu::isForked() const { return getpid() != creator; }

bool Gpu::isCapturing(CUstream stream) const {
  CUstreamCaptureStatus capture = kNotCapturing;
  driver.cuStreamIsCapturing(stream, &capture);
  return capture != kNotCapturing;
}

void Gpu::discard(std::function<void()> release) const {
  std::lock_guard lock(mutex);
  discarded.push_back(std::move(release));
}

void Gpu::releaseDiscarded() const {
  std::lock_guard lock(mutex);
  if (discarded.empty())
    return;
  driver.cuCtxSynchronize();
  for (const auto &release : discarded)
    release();
  discarded.clear();
}

Gpu::Scope::Scope(const Gpu &gpu) : gpu(gpu) {
  if (gpu.isForked())
    throw std::runtime_error("CUDA does not work in a forked process; start "
                             "the process with the method 'spawn'");
  gpu.driver.cuCtxPushCurrent_v2(gpu.context);
}

Gpu::Scope::~Scope() {
  CUcontext left = nullptr;
  gpu.driver.cuCtxPopCurrent_v2.unchecked(&left);
}
