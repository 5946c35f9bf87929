#include "Call.h"

#include "Limits.h"
#include "ThreadPool.h"

#include <new>

using namespace lowering;

static const int64_t memoryLimit = usableMemoryBytes();

Call::Call(int threads, Demand demand)
    : LoweringHost{{onAllocate, onParallelFor, 0}, onRemember},
      threads(threads), demand(demand) {}

Block Call::takeResult(const void *data) {
  // A loop's result is the last of the buffers that it grew through.
  for (auto block = blocks.rbegin(); block != blocks.rend(); ++block)
    if (block->data() == data)
      return std::move(*block);
  return {};
}

std::string Call::describeShortage() const {
  std::string text = "compiled code ran out of memory: ";
  if (refusedBytes <= 0 || refusedBytes == INT64_MAX)
    return text + "a tensor needs more bytes than 64 bits can count";
  text += "it asked for " + std::to_string(refusedBytes) + " bytes";
  if (heldBytes > 0)
    text += " on top of " + std::to_string(heldBytes);
  if (fits(refusedBytes))
    return text + ", which the system refused";
  return text + ", and this process can have " + std::to_string(memoryLimit);
}

Block Call::newBlock(int64_t bytes) { return Block::allocate(bytes, demand); }

int32_t Call::runTasks(LoweringTasks tasks, const LoweringSlot *arguments,
                       int64_t count, int64_t scratchBytes) {
  return parallelFor(threads, tasks, arguments, count, scratchBytes,
                     interruption);
}

/// The system may promise more than it has, and kill whoever then uses it.
bool Call::fits(int64_t bytes) const {
  return bytes >= 0 && bytes <= memoryLimit - heldBytes;
}

static Call &getCall(LoweringRuntime *runtime) {
  return *static_cast<Call *>(reinterpret_cast<LoweringHost *>(runtime));
}

void Call::onRemember(LoweringRuntime *self, void *data, int64_t bytes) {
  Call &call = getCall(self);
  try {
    if (call.keepsJournal)
      call.journal.remember(data, bytes);
  } catch (const std::bad_alloc &) {
    call.hasForgotten = true;
    call.refusedBytes = bytes;
  }
}

void *Call::onAllocate(LoweringRuntime *self, int64_t bytes) {
  Call &call = getCall(self);
  void *data = nullptr;
  // No exception may unwind through generated code.
  try {
    if (call.fits(bytes))
      data = call.blocks.emplace_back(call.newBlock(bytes)).data();
  } catch (const std::bad_alloc &) {
    data = nullptr;
  }
  if (data)
    call.heldBytes += bytes;
  else
    call.refusedBytes = bytes;
  return data;
}

int32_t Call::onParallelFor(LoweringRuntime *self, LoweringTasks tasks,
                            const LoweringSlot *arguments, int64_t count,
                            int64_t scratchBytes) {
  Call &call = getCall(self);
  if (call.hasForgotten)
    return LOWERING_OUT_OF_MEMORY;
  if (count <= 0)
    return call.interruption.poll() ? LOWERING_INTERRUPTED : LOWERING_OK;
  int32_t status = call.fits(scratchBytes)
                       ? call.runTasks(tasks, arguments, count, scratchBytes)
                       : LOWERING_OUT_OF_MEMORY;
  if (status != LOWERING_OK)
    call.refusedBytes = scratchBytes;
  return status;
}
