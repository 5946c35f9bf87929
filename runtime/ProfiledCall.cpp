#include "ProfiledCall.h"

#include <chrono>
#include <new>
#include <utility>

using namespace lowering;

static int64_t nanoseconds() {
  return std::chrono::nanoseconds(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

int32_t ProfiledCall::runTasks(LoweringTasks tasks,
                               const LoweringSlot *arguments, int64_t count,
                               int64_t scratchBytes) {
  if (runtime.site == LOWERING_EXTERNAL_SITE)
    return Call::runTasks(tasks, arguments, count, scratchBytes);
  int64_t start = nanoseconds();
  int32_t status = Call::runTasks(tasks, arguments, count, scratchBytes);
  int64_t end = nanoseconds();
  // No exception may unwind through generated code.
  try {
    records.insert(records.end(),
                   {std::exchange(runtime.site, -1), start, end});
    for (int slot = 0; slot < slotCount; ++slot)
      records.push_back(arguments[slot].size);
  } catch (const std::bad_alloc &) {
    return LOWERING_OUT_OF_MEMORY;
  }
  return status;
}
