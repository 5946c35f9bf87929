// A stand-in for libcuda, defined against NVIDIA's own header. It refuses what
// the documentation of each call forbids. Device memory is the host's, and a
// kernel is run by the simulator, from a twin library for `cuda-sim`.

#ifndef LOWERING_TEST_CUDA_DRIVER_STANDIN_H
#define LOWERING_TEST_CUDA_DRIVER_STANDIN_H

#include <cstdint>
#include <cuda.h>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

struct CUfunc_st {
  std::string name;
  std::vector<size_t> parameterBytes;
  unsigned mostThreads = 1024, mostSharedBytes = 48 << 10;
};

struct Driver {
  std::recursive_mutex mutex;
  /// From the test: "chip", "capturing", the error that a call of that name is
  /// to give, and the address of each simulated kernel.
  std::map<std::string, int64_t> settings;
  /// A line for each call.
  std::string trace;
  bool isInitialised = false;
  /// Whatever has been created, and not yet destroyed.
  std::set<const void *> handles;
  std::map<const char *, size_t> pageLocked;
  /// A copy reaches the host only when its stream is waited for.
  std::map<CUstream, std::vector<std::function<void()>>> deliveries;
};
extern Driver driver;

/// What a launch or a copy does, with the operands that it had when it was
/// made.
using Step = std::function<void(CUstream)>;
Step makeLaunch(const CUDA_KERNEL_NODE_PARAMS &launch);
Step makeCopy(const CUDA_MEMCPY3D &copy);

inline void require(bool holds, CUresult error = CUDA_ERROR_INVALID_VALUE) {
  if (!holds)
    throw error;
}

template <typename T> T *create(T value = {}) {
  T *handle = new T(std::move(value));
  driver.handles.insert(handle);
  return handle;
}

template <typename T> T &use(T *handle) {
  require(driver.handles.count(handle), CUDA_ERROR_INVALID_HANDLE);
  return *handle;
}

template <typename T> void destroy(T *handle) {
  delete &use(handle);
  driver.handles.erase(handle);
}

enum class Needs : uint8_t { Nothing, Initialisation, Context, NoCapture };

/// Runs one call's `body`, which throws its error. Each need includes the
/// earlier ones.
CUresult serve(const char *name, Needs needs,
               const std::function<void()> &body);

#endif
