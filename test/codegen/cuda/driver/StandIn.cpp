// Devices, contexts, memory and streams.

#include "StandIn.h"

#include <cstring>

Driver driver;

struct CUctx_st {};
static CUctx_st primary;
static thread_local int pushedContexts = 0;

CUresult serve(const char *name, Needs needs,
               const std::function<void()> &body) {
  std::lock_guard lock(driver.mutex);
  driver.trace += std::string("\n") + name;
  try {
    require(!driver.settings[name], CUresult(driver.settings[name]));
    require(needs < Needs::Initialisation || driver.isInitialised,
            CUDA_ERROR_NOT_INITIALIZED);
    require(needs < Needs::Context || pushedContexts > 0,
            CUDA_ERROR_INVALID_CONTEXT);
    require(needs < Needs::NoCapture || !driver.settings["capturing"],
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    body();
  } catch (CUresult error) {
    driver.trace += " refused";
    return error;
  }
  return CUDA_SUCCESS;
}

extern "C" void standInSet(const char *name, int64_t value) {
  driver.settings[name] = value;
}

extern "C" const char *standInTakeTrace() {
  static std::string taken;
  taken = std::move(driver.trace);
  driver.trace.clear();
  return taken.c_str();
}

/// Including the contexts that this thread has left pushed.
extern "C" int standInCountLiveObjects() {
  return int(driver.handles.size()) + pushedContexts;
}

CUresult cuInit(unsigned flags) {
  return serve(__func__, Needs::Nothing, [&] {
    require(flags == 0);
    driver.isInitialised = true;
  });
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_NO_DEVICE       ? "no device"
          : error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
                                              : nullptr;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return serve(__func__, Needs::Initialisation, [&] {
    require(ordinal == 0, CUDA_ERROR_INVALID_DEVICE);
    *device = 0;
  });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
  return serve(__func__, Needs::Initialisation,
               [&] { std::strncpy(name, "Stand-in", length); });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) {
  return serve(__func__, Needs::Initialisation, [&] {
    bool isMajor = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    require(isMajor || which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    int chip = int(driver.settings["chip"]);
    *value = isMajor ? chip / 10 : chip % 10;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
  return serve(__func__, Needs::Initialisation, [&] { *context = &primary; });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  return serve(__func__, Needs::Initialisation, [] {});
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return serve(__func__, Needs::Initialisation, [&] {
    require(context == &primary, CUDA_ERROR_INVALID_CONTEXT);
    ++pushedContexts;
  });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  return serve(__func__, Needs::Context, [&] {
    --pushedContexts;
    *context = &primary;
  });
}

static void deliver(CUstream stream) {
  for (const auto &delivery : driver.deliveries[stream])
    delivery();
  driver.deliveries[stream].clear();
}

CUresult cuCtxSynchronize() {
  return serve(__func__, Needs::NoCapture, [] {
    for (const auto &entry : driver.deliveries)
      deliver(entry.first);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return serve(__func__, Needs::NoCapture, [&] { deliver(stream); });
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *status) {
  return serve(__func__, Needs::Context, [&] {
    *status = CUstreamCaptureStatus(driver.settings["capturing"]);
  });
}

static char *allocate(size_t bytes) {
  require(bytes > 0);
  auto *data = static_cast<char *>(std::memset(std::malloc(bytes), 1, bytes));
  driver.handles.insert(data);
  return data;
}

static void release(void *data) {
  require(driver.handles.erase(data));
  std::free(data);
}

static char *toPointer(CUdeviceptr address) {
  return reinterpret_cast<char *>(address); // NOLINT(performance-no-int-to-ptr)
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return serve(__func__, Needs::NoCapture, [&] {
    *address = reinterpret_cast<CUdeviceptr>(allocate(bytes));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return serve(__func__, Needs::NoCapture,
               [&] { release(toPointer(address)); });
}

CUresult cuMemHostAlloc(void **data, size_t bytes, unsigned flags) {
  return serve(__func__, Needs::NoCapture, [&] {
    require(flags == 0);
    *data = allocate(bytes);
    driver.pageLocked[static_cast<char *>(*data)] = bytes;
  });
}

CUresult cuMemFreeHost(void *data) {
  return serve(__func__, Needs::NoCapture, [&] {
    require(driver.pageLocked.erase(static_cast<char *>(data)));
    release(data);
  });
}

static bool isPageLocked(const char *data, size_t bytes) {
  auto block = driver.pageLocked.upper_bound(data);
  return block != driver.pageLocked.begin() &&
         data + bytes <= std::prev(block)->first + std::prev(block)->second;
}

Step makeCopy(const CUDA_MEMCPY3D &copy) {
  size_t bytes = copy.WidthInBytes;
  require(bytes > 0 && copy.Height == 1 && copy.Depth == 1 &&
          copy.srcMemoryType == CU_MEMORYTYPE_DEVICE);
  const char *from = toPointer(copy.srcDevice);
  if (copy.dstMemoryType == CU_MEMORYTYPE_DEVICE)
    return [=, to = toPointer(copy.dstDevice)](CUstream) {
      std::memcpy(to, from, bytes);
    };
  auto *to = static_cast<char *>(copy.dstHost);
  require(copy.dstMemoryType == CU_MEMORYTYPE_HOST && isPageLocked(to, bytes));
  return [=](CUstream stream) {
    driver.deliveries[stream].emplace_back(
        [=, value = std::string(from, bytes)] { value.copy(to, bytes); });
  };
}

static CUDA_MEMCPY3D copyOf(CUdeviceptr from, size_t bytes, CUmemorytype to) {
  CUDA_MEMCPY3D copy = {};
  copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = from;
  copy.dstMemoryType = to;
  copy.WidthInBytes = bytes;
  copy.Height = copy.Depth = 1;
  return copy;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes,
                           CUstream) {
  return serve(__func__, Needs::NoCapture,
               [&] { std::memcpy(toPointer(to), from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return serve(__func__, Needs::Context, [&] {
    CUDA_MEMCPY3D copy = copyOf(from, bytes, CU_MEMORYTYPE_HOST);
    copy.dstHost = to;
    makeCopy(copy)(stream);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return serve(__func__, Needs::Context, [&] {
    CUDA_MEMCPY3D copy = copyOf(from, bytes, CU_MEMORYTYPE_DEVICE);
    copy.dstDevice = to;
    makeCopy(copy)(stream);
  });
}
