#ifndef LOWERING_RUNTIME_DEVICESERVICES_H
#define LOWERING_RUNTIME_DEVICESERVICES_H

#include "Interruption.h"
#include "lowering_device.h"

#include <exception>
#include <type_traits>

namespace lowering {

/// A `LoweringDevice` whose services are member functions that may throw. No
/// exception may unwind through generated code, so the first one is kept, and
/// every service fails from then on.
class DeviceServices : public LoweringDevice {
public:
  explicit DeviceServices(Interruption &interruption)
      : LoweringDevice(), interruption(interruption) {
    runtime.allocate = [](LoweringRuntime *self, int64_t bytes) {
      return serve<&DeviceServices::onAllocate>(
          reinterpret_cast<LoweringDevice *>(self), bytes);
    };
    runtime.parallel_for = [](LoweringRuntime *self, LoweringTasks,
                              const LoweringSlot *, int64_t, int64_t) {
      return serve<&DeviceServices::onPoll>(
          reinterpret_cast<LoweringDevice *>(self));
    };
    launch = serve<&DeviceServices::onLaunch>;
    copy = serve<&DeviceServices::onCopy>;
    read = serve<&DeviceServices::onRead>;
    expect = serve<&DeviceServices::onExpect>;
    literal = serve<&DeviceServices::onLiteral>;
    scratch = serve<&DeviceServices::onScratch>;
  }
  DeviceServices(const DeviceServices &) = delete;
  virtual ~DeviceServices() = default;

protected:
  void rethrowFailure() const {
    if (failure)
      std::rethrow_exception(failure);
  }

  Interruption &interruption;

private:
  /// Every service polls.
  int32_t onPoll() { return LOWERING_OK; }
  virtual void *onAllocate(int64_t bytes) = 0;
  virtual int32_t onLaunch(const LoweringDeviceKernel *kernel, int64_t blocks,
                           const LoweringSlot *arguments,
                           const int64_t *bytes) = 0;
  virtual int32_t onCopy(void *to, const void *from, int64_t bytes) = 0;
  virtual int32_t onRead(void *to, const void *from, int64_t bytes) = 0;
  virtual int32_t onExpect(const void *flag, int32_t failure) = 0;
  virtual const void *onLiteral(const void *data, int64_t bytes) = 0;
  virtual void *onScratch(int64_t bytes) = 0;

  template <auto Service, typename... Operands>
  using Result =
      std::invoke_result_t<decltype(Service), DeviceServices, Operands...>;

  template <auto Service, typename... Operands>
  static Result<Service, Operands...> serve(LoweringDevice *self,
                                            Operands... operands) {
    auto &services = *static_cast<DeviceServices *>(self);
    try {
      if (!services.failure) {
        if (services.interruption.poll())
          throw Interrupted();
        return (services.*Service)(operands...);
      }
    } catch (const std::exception &) {
      services.failure = std::current_exception();
    }
    if constexpr (std::is_pointer_v<Result<Service, Operands...>>)
      return nullptr;
    else
      return LOWERING_DEVICE_FAILED;
  }

  std::exception_ptr failure;
};

} // namespace lowering

#endif
