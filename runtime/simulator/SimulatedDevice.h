#ifndef LOWERING_RUNTIME_SIMULATOR_SIMULATEDDEVICE_H
#define LOWERING_RUNTIME_SIMULATOR_SIMULATEDDEVICE_H

#include "Call.h"
#include "DeviceServices.h"
#include "Grid.h"

#include <map>
#include <vector>

namespace lowering::simulator {

/// The services of one call into a library for `cuda-sim`, on host memory.
class SimulatedDevice : public DeviceServices {
public:
  /// `call` owns what the library allocates.
  SimulatedDevice(Call &call, int threads);

  /// Memory that the call may read.
  void addArgument(const void *data, int64_t bytes);

  /// The call's status, given the entry point's. Throws the first `Fault`.
  int32_t finish(int32_t status) const;

private:
  struct Region {
    uintptr_t start = 0;
    int64_t bytes = 0;
    bool isWritable = false;

    bool holds(const void *data, int64_t count) const;
  };

  void *onAllocate(int64_t bytes) override;
  int32_t onLaunch(const LoweringDeviceKernel *kernel, int64_t blocks,
                   const LoweringSlot *arguments,
                   const int64_t *bytes) override;
  int32_t onCopy(void *to, const void *from, int64_t bytes) override;
  int32_t onRead(void *to, const void *from, int64_t bytes) override;
  int32_t onExpect(const void *flag, int32_t failure) override;
  const void *onLiteral(const void *data, int64_t bytes) override;
  void *onScratch(int64_t bytes) override;

  void checkRange(const std::string &subject, const void *data, int64_t bytes,
                  bool isWritten) const;

  Call &call;
  int threads;
  std::vector<Region> regions;
  std::map<std::pair<const void *, int64_t>, const void *> literals;
  Block scratchBlock;
  Region scratchRegion;
  int32_t failedCheck = LOWERING_OK;
};

} // namespace lowering::simulator

#endif
