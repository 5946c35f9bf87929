#include "SimulatedDevice.h"

#include "Fault.h"
#include "Launch.h"
#include "SharedMemory.h"

#include <algorithm>
#include <cstring>
#include <new>

using namespace lowering;
using namespace lowering::simulator;

constexpr int64_t kMostBytesRead = 8;

SimulatedDevice::SimulatedDevice(Call &call, int threads)
    : DeviceServices(call.interruption), call(call), threads(threads) {}

void SimulatedDevice::addArgument(const void *data, int64_t bytes) {
  regions.push_back({reinterpret_cast<uintptr_t>(data), bytes, false});
}

int32_t SimulatedDevice::finish(int32_t status) const {
  rethrowFailure();
  if (failedCheck != LOWERING_OK)
    return failedCheck;
  if (status == LOWERING_DEVICE_FAILED)
    throw Fault("the library says that a service failed, and none did");
  return status;
}

void *SimulatedDevice::onAllocate(int64_t bytes) {
  void *data = call.runtime.allocate(&call.runtime, bytes);
  if (data) {
    std::memset(data, kPoison, bytes);
    regions.push_back({reinterpret_cast<uintptr_t>(data), bytes, true});
  }
  return data;
}

int32_t SimulatedDevice::onLaunch(const LoweringDeviceKernel *kernel,
                                  int64_t blocks, const LoweringSlot *arguments,
                                  const int64_t *bytes) {
  try {
    Launch launch{*kernel, blocks, arguments, bytes};
    checkLimits(launch);
    for (int i = 0; char letter = kernel->parameters[i]; ++i)
      if (letter != 's')
        checkRange("parameter " + std::to_string(i), arguments[i].data,
                   bytes[i], letter == 'w');
    runInBothOrders(launch, threads, interruption);
  } catch (const Fault &cause) {
    throw Fault("kernel ", kernel->name, ": ", cause.what());
  }
  return LOWERING_OK;
}

int32_t SimulatedDevice::onCopy(void *to, const void *from, int64_t bytes) {
  checkRange("a copy's source", from, bytes, false);
  checkRange("a copy's target", to, bytes, true);
  if (std::abs(reinterpret_cast<intptr_t>(to) -
               reinterpret_cast<intptr_t>(from)) < bytes)
    throw Fault("a copy's source and target overlap");
  std::copy_n(static_cast<const char *>(from), bytes, static_cast<char *>(to));
  return LOWERING_OK;
}

int32_t SimulatedDevice::onRead(void *to, const void *from, int64_t bytes) {
  if (bytes > kMostBytesRead)
    throw Fault("a read takes ", bytes, " bytes, and may take ",
                kMostBytesRead);
  checkRange("a read's source", from, bytes, false);
  std::copy_n(static_cast<const char *>(from), bytes, static_cast<char *>(to));
  return failedCheck;
}

/// The library learns nothing yet, so its later kernels run on whatever the
/// check was to keep from them, as they do on a GPU.
int32_t SimulatedDevice::onExpect(const void *flag, int32_t failure) {
  checkRange("a check's flag", flag, 1, false);
  if (failedCheck == LOWERING_OK && !*static_cast<const char *>(flag))
    failedCheck = failure;
  return LOWERING_OK;
}

const void *SimulatedDevice::onLiteral(const void *data, int64_t bytes) {
  const void *&known = literals[{data, bytes}];
  if (known)
    return known;
  if (void *copy = call.runtime.allocate(&call.runtime, bytes)) {
    known = std::memcpy(copy, data, bytes);
    addArgument(known, bytes);
  }
  return known;
}

void *SimulatedDevice::onScratch(int64_t bytes) {
  // The old block goes only afterwards, so that its address is not given again.
  scratchBlock = Block::allocate(bytes, Demand::Repeated);
  void *data = scratchBlock.data();
  if (!data)
    throw std::bad_alloc();
  scratchRegion = {reinterpret_cast<uintptr_t>(data), bytes, true};
  return std::memset(data, kPoison, bytes);
}

bool SimulatedDevice::Region::holds(const void *data, int64_t count) const {
  auto offset = int64_t(reinterpret_cast<uintptr_t>(data) - start);
  return count >= 0 && offset >= 0 && offset <= bytes - count;
}

void SimulatedDevice::checkRange(const std::string &subject, const void *data,
                                 int64_t bytes, bool isWritten) const {
  if (bytes == 0 || scratchRegion.holds(data, bytes))
    return;
  auto region = std::find_if(regions.rbegin(), regions.rend(),
                             [&](auto &one) { return one.holds(data, bytes); });
  if (region == regions.rend())
    throw Fault(subject, " has ", bytes,
                " bytes, which are not within any memory of the device");
  if (isWritten && !region->isWritable)
    throw Fault(subject, " is written, and lies in an argument or a literal");
}
