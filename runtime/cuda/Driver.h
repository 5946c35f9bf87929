#ifndef LOWERING_RUNTIME_CUDA_DRIVER_H
#define LOWERING_RUNTIME_CUDA_DRIVER_H

#include "DriverCalls.h"
#include "DriverTypes.h"

#include <stdexcept>
#include <string>

namespace lowering::cuda {

struct DriverError : std::runtime_error {
  DriverError(CUresult code, const std::string &text)
      : std::runtime_error(text), code(code) {}

  CUresult code;
};

/// NVIDIA's driver, loaded and initialised. It is never unloaded, since it has
/// threads of its own.
class Driver {
public:
  /// Throws `std::runtime_error` with the reason that there is no such driver.
  explicit Driver(const char *path);
  Driver(const Driver &) = delete;

  template <typename Signature> struct Function;
  template <typename... Parameters> struct Function<CUresult(Parameters...)> {
    /// Throws a `DriverError` if the call fails.
    void operator()(Parameters... arguments) const {
      if (CUresult code = unchecked(arguments...); code != kSuccess)
        driver->fail(name, code);
    }

    const Driver *driver;
    const char *name;
    CUresult (*unchecked)(Parameters...) = nullptr;
  };

#define LOWERING_DECLARE(symbol, ...)                                          \
  Function<CUresult(__VA_ARGS__)> symbol{this, #symbol};
  LOWERING_DRIVER_CALLS(LOWERING_DECLARE)
#undef LOWERING_DECLARE

private:
  [[noreturn]] void fail(const char *function, CUresult code) const;
};

} // namespace lowering::cuda

#endif
