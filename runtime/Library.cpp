#include "Library.h"

#include "AmxPermission.h"

#include <cmath>
#include <dlfcn.h>
#include <stdexcept>
#include <string>

using namespace lowering;

/// A library is linked with no sysroot, so it names no dependency and finds
/// libm only among the global symbols.
static void makeLibmGlobal() {
  Dl_info libm;
  if (dladdr(reinterpret_cast<void *>(&erff), &libm))
    dlopen(libm.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
}

Library::Library(const char *path) : handle(nullptr, dlclose) {
  makeLibmGlobal();
  handle.reset(dlopen(path, RTLD_NOW | RTLD_LOCAL));
  if (!handle)
    throw std::runtime_error(dlerror());
  int32_t version = *static_cast<int32_t *>(symbol("lowering_abi_version"));
  if (version < 1 || version > LOWERING_ABI_VERSION)
    throw std::runtime_error("it has ABI version " + std::to_string(version) +
                             " and this runtime has version " +
                             std::to_string(LOWERING_ABI_VERSION));
  if (dlsym(handle.get(), LOWERING_USES_AMX) && !requestAmx())
    throw std::runtime_error(
        "it uses AMX, which Linux refuses this process, as it does when a "
        "thread has a small signal stack: enlarge that, or build for a target "
        "without AMX, such as \"x86-64-v4\"");
}

LoweringFunction Library::function(const char *name) const {
  return reinterpret_cast<LoweringFunction>(symbol(name));
}

void *Library::symbol(const char *name) const {
  if (void *address = dlsym(handle.get(), name))
    return address;
  throw std::runtime_error(std::string("it does not export ") + name);
}
