#include "GuardedCall.h"

#include "ThreadPool.h"

#include <atomic>
#include <cstring>
#include <new>
#include <sys/mman.h>
#include <unistd.h>

using namespace lowering;

static const size_t pageSize = sysconf(_SC_PAGESIZE);

/// One is NaN or -1. The other is huge, for the comparisons that ignore NaN.
static int poisonOf(GuardedEdge edge) {
  return edge == GuardedEdge::Start ? 0x7E : 0xFF;
}

namespace {

/// The pages that a range of bytes lies on.
struct Pages {
  Pages(void *data, size_t count) {
    size_t head = reinterpret_cast<uintptr_t>(data) % pageSize;
    start = static_cast<char *>(data) - head;
    bytes = (head + count + pageSize - 1) / pageSize * pageSize;
  }

  char *start;
  size_t bytes;
};

} // namespace

static void unmapGuarded(void *data, size_t bytes) {
  Pages pages(data, bytes);
  munmap(pages.start - pageSize, pages.bytes + 2 * pageSize);
}

static Block mapGuarded(size_t bytes, GuardedEdge edge) {
  size_t slack = -bytes % pageSize, inner = bytes + slack;
  void *mapped = mmap(nullptr, inner + 2 * pageSize, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    return {};
  char *first = static_cast<char *>(mapped) + pageSize;
  Block block(edge == GuardedEdge::Start ? first : first + slack, bytes,
              unmapGuarded);
  if (mprotect(first, inner, PROT_READ | PROT_WRITE) != 0)
    return {};
  std::memset(first, poisonOf(edge), inner);
  return block;
}

GuardedCall::GuardedCall(int threads, GuardedEdge edge)
    : Call(threads, Demand::Once), edge(edge) {}

// While the copies are still there.
GuardedCall::~GuardedCall() { journal.undo(); }

void *GuardedCall::copyArgument(const void *data, int64_t bytes,
                                bool isWritable) {
  void *copy = copies.emplace_back(mapGuarded(bytes, edge)).data();
  if (!copy)
    throw std::bad_alloc();
  std::memcpy(copy, data, bytes);
  Pages pages(copy, bytes);
  if (!isWritable)
    mprotect(pages.start, pages.bytes, PROT_READ);
  return copy;
}

Block GuardedCall::newBlock(int64_t bytes) { return mapGuarded(bytes, edge); }

/// Each range of tasks gets fresh scratch memory in place of its thread's.
int32_t GuardedCall::runTasks(LoweringTasks tasks,
                              const LoweringSlot *arguments, int64_t count,
                              int64_t scratchBytes) {
  struct Loop {
    LoweringTasks tasks;
    const LoweringSlot *arguments;
    int64_t scratchBytes;
    GuardedEdge edge;
    std::atomic<int32_t> status;
  } loop{tasks, arguments, scratchBytes, edge, LOWERING_OK};
  auto run = [](const LoweringSlot *slot, int64_t begin, int64_t end, void *) {
    auto &loop = *static_cast<Loop *>(slot->data);
    Block scratch = mapGuarded(loop.scratchBytes, loop.edge);
    if (!scratch.data()) {
      loop.status = LOWERING_OUT_OF_MEMORY;
      return;
    }
    if (loop.scratchBytes >= kScratchHeadBytes)
      std::memset(scratch.data(), 0, kScratchHeadBytes);
    loop.tasks(loop.arguments, begin, end, scratch.data());
  };
  LoweringSlot slot{&loop};
  int32_t status = Call::runTasks(run, &slot, count, 0);
  return status == LOWERING_OK ? loop.status.load() : status;
}
