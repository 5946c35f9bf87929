#ifndef LOWERING_RUNTIME_SIMULATOR_GRID_H
#define LOWERING_RUNTIME_SIMULATOR_GRID_H

#include "Interruption.h"
#include "lowering_device.h"

namespace lowering::simulator {

/// The operands of `LoweringDevice::launch`.
struct Launch {
  const LoweringDeviceKernel &kernel;
  int64_t blocks;
  const LoweringSlot *arguments;
  const int64_t *bytes;
};

/// Of the blocks in a grid, and of the threads in each.
enum class Order : uint8_t { Ascending, Descending };

/// Runs each thread of a launch once, and throws the first `Fault` or
/// `Interrupted`.
void runGrid(const Launch &launch, Order order, Interruption &interruption);

} // namespace lowering::simulator

#endif
