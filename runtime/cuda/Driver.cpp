#include "Driver.h"

#include <dlfcn.h>

using namespace lowering::cuda;

template <typename Function>
static void resolve(Function &function, void *library) {
  void *address = dlsym(library, function.name);
  if (!address)
    throw std::runtime_error(std::string("NVIDIA's driver lacks ") +
                             function.name +
                             "; install one for CUDA 12.0 or later");
  function.unchecked = reinterpret_cast<decltype(function.unchecked)>(address);
}

Driver::Driver(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library)
    throw std::runtime_error(
        std::string("NVIDIA's driver is not installed (") + dlerror() +
        "); the target 'cuda-sim' runs the same kernels without a GPU");
#define LOWERING_RESOLVE(symbol, ...) resolve(symbol, library);
  LOWERING_DRIVER_CALLS(LOWERING_RESOLVE)
#undef LOWERING_RESOLVE
  cuInit(0);
}

void Driver::fail(const char *function, CUresult code) const {
  const char *meaning = nullptr;
  cuGetErrorString.unchecked(code, &meaning);
  throw DriverError(code, std::string("NVIDIA's driver answered ") + function +
                              " with error " + std::to_string(code) + ": " +
                              (meaning ? meaning : "unknown"));
}
