#ifndef LOWERING_RUNTIME_CALL_H
#define LOWERING_RUNTIME_CALL_H

#include "Memory.h"
#include "lowering_abi.h"

#include <vector>

namespace lowering {

/// The runtime of one call into a library. It owns what the call allocates.
class Call : public LoweringRuntime {
public:
  Call(int threads, Demand demand);

  /// Gives up the block that starts at `data`. Null if there is none.
  Block takeResult(const void *data);

private:
  static void *allocateBlock(LoweringRuntime *self, int64_t bytes);
  static int32_t runTasks(LoweringRuntime *self, LoweringTasks tasks,
                          const LoweringSlot *arguments, int64_t count,
                          int64_t scratchBytes);

  int threads;
  Demand demand;
  std::vector<Block> blocks;
};

} // namespace lowering

#endif
