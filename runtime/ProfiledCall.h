#ifndef LOWERING_RUNTIME_PROFILEDCALL_H
#define LOWERING_RUNTIME_PROFILEDCALL_H

#include "Call.h"

namespace lowering {

/// A call that notes when each parallel loop ran.
class ProfiledCall : public Call {
public:
  ProfiledCall(int threads, Demand demand, int slotCount)
      : Call(threads, demand), slotCount(slotCount) {}

  /// For each loop: its site, its start and end in nanoseconds, and the first
  /// `slotCount` of its kernel's slots. A kernel's further loops have site -1.
  const std::vector<int64_t> &getRecords() const { return records; }

private:
  int32_t runTasks(LoweringTasks tasks, const LoweringSlot *arguments,
                   int64_t count, int64_t scratchBytes) override;

  int slotCount;
  std::vector<int64_t> records;
};

} // namespace lowering

#endif
