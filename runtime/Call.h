#ifndef LOWERING_RUNTIME_CALL_H
#define LOWERING_RUNTIME_CALL_H

#include "Interruption.h"
#include "Journal.h"
#include "Memory.h"
#include "lowering_abi.h"

#include <string>
#include <vector>

namespace lowering {

/// The runtime of one call into a library. It owns what the call allocates.
class Call : public LoweringHost {
public:
  Call(int threads, Demand demand);
  virtual ~Call() = default;

  /// Gives up the block that starts at `data`. Null if there is none.
  Block takeResult(const void *data);

  /// The cause of the status `LOWERING_OUT_OF_MEMORY`.
  std::string describeShortage() const;

  Interruption interruption;
  /// If not, a call that fails may leave some of its writes in its arguments.
  bool keepsJournal = true;

protected:
  virtual Block newBlock(int64_t bytes);
  virtual int32_t runTasks(LoweringTasks tasks, const LoweringSlot *arguments,
                           int64_t count, int64_t scratchBytes);

private:
  static void *onAllocate(LoweringRuntime *self, int64_t bytes);
  static int32_t onParallelFor(LoweringRuntime *self, LoweringTasks tasks,
                               const LoweringSlot *arguments, int64_t count,
                               int64_t scratchBytes);
  static void onRemember(LoweringRuntime *self, void *data, int64_t bytes);
  bool fits(int64_t bytes) const;

  int threads;
  Demand demand;
  std::vector<Block> blocks;
  int64_t heldBytes = 0, refusedBytes = 0;
  bool hasForgotten = false;

public:
  /// After `blocks`, which it may write to as it goes.
  Journal journal;
};

} // namespace lowering

#endif
