#ifndef LOWERING_RUNTIME_SIMULATOR_LAUNCH_H
#define LOWERING_RUNTIME_SIMULATOR_LAUNCH_H

#include "Grid.h"

namespace lowering::simulator {

/// Throws a `Fault` if a GPU would refuse the launch.
void checkLimits(const Launch &launch);

/// Runs the grid in each order, on at most `threads` of the host's. Kernels
/// have no atomics, so it is a `Fault` if the results differ.
void runInBothOrders(const Launch &launch, int threads,
                     Interruption &interruption);

} // namespace lowering::simulator

#endif
