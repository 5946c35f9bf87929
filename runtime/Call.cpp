#include "Call.h"

#include "ThreadPool.h"

#include <new>

using namespace lowering;

Call::Call(int threads, Demand demand)
    : LoweringRuntime{allocateBlock, runTasks}, threads(threads),
      demand(demand) {}

Block Call::takeResult(const void *data) {
  for (Block &block : blocks)
    if (block.data() == data)
      return std::move(block);
  return {};
}

void *Call::allocateBlock(LoweringRuntime *self, int64_t bytes) {
  auto &call = *static_cast<Call *>(self);
  // No exception may unwind through generated code.
  try {
    return call.blocks.emplace_back(Block::allocate(bytes, call.demand)).data();
  } catch (const std::bad_alloc &) {
    return nullptr;
  }
}

int32_t Call::runTasks(LoweringRuntime *self, LoweringTasks tasks,
                       const LoweringSlot *arguments, int64_t count,
                       int64_t scratchBytes) {
  return parallelFor(static_cast<Call *>(self)->threads, tasks, arguments,
                     count, scratchBytes);
}
