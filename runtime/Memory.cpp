#include "Memory.h"

#include "Heap.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace lowering;

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;
/// malloc reuses smaller blocks well enough.
constexpr size_t kSmallestMapping = size_t{64} << 10;
constexpr size_t kMaxCachedBytes = size_t{1} << 30;
constexpr size_t kMaxCachedBlocks = 256;
/// Pages cost nothing until they are touched, and few seams leave few gaps.
constexpr size_t kHeapGrowth = size_t{1} << 30;

static size_t roundUp(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Four classes to each doubling, so that calls of nearby sizes share blocks.
/// The pages that a call does not touch cost nothing.
static size_t sizeClassOf(size_t bytes) {
  size_t step = (size_t{1} << (63 - __builtin_clzll(bytes))) / 4;
  return roundUp(bytes, bytes >= kHugePage ? std::max(step, kHugePage) : step);
}

static void unmap(void *start, size_t bytes) { munmap(start, bytes); }

namespace {

struct Mapping {
  void *start = nullptr;
  size_t bytes = 0;
};

/// Freed mappings, oldest first.
class MappingCache {
public:
  /// The newest mapping of this size: the likeliest to be in the CPU's caches.
  void *take(size_t bytes) {
    std::lock_guard lock(mutex);
    for (size_t i = count; i-- > 0;)
      if (mappings[i].bytes == bytes)
        return remove(i).start;
    return nullptr;
  }

  void put(Mapping mapping) {
    if (mapping.bytes > kMaxCachedBytes)
      return discard(mapping);
    std::lock_guard lock(mutex);
    while (count == kMaxCachedBlocks || total + mapping.bytes > kMaxCachedBytes)
      discard(remove(0));
    mappings[count++] = mapping;
    total += mapping.bytes;
  }

  void clear() {
    std::lock_guard lock(mutex);
    while (count > 0)
      discard(remove(count - 1));
  }

  std::mutex mutex;

private:
  static void discard(Mapping mapping) { unmap(mapping.start, mapping.bytes); }

  Mapping remove(size_t index) {
    Mapping removed = mappings[index];
    std::copy(mappings + index + 1, mappings + count, mappings + index);
    --count;
    total -= removed.bytes;
    return removed;
  }

  Mapping mappings[kMaxCachedBlocks];
  size_t count = 0;
  size_t total = 0;
};

} // namespace

static MappingCache cache;
// A tensor may be freed after the destructors of statics have run.
static Heap &heap = *new Heap;

static void unlockAll() {
  heap.mutex.unlock();
  cache.mutex.unlock();
}

// A child must not inherit the lock from a thread that it does not have.
[[maybe_unused]] static const int forkHandlers = pthread_atfork(
    [] { std::lock(cache.mutex, heap.mutex); }, unlockAll, unlockAll);

static void *mapPages(size_t bytes) {
  // Only aligned ranges can get huge pages.
  size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void *mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    return nullptr;
  if (slack == 0)
    return mapped;
  size_t head = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char *start = static_cast<char *>(mapped) + head;
  if (head > 0)
    munmap(mapped, head);
  munmap(start + bytes, slack - head);
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

static void releaseToMalloc(void *start, size_t) { std::free(start); }

static void releaseToCache(void *start, size_t bytes) {
  cache.put({start, bytes});
}

static void releaseToHeap(void *start, size_t bytes) { heap.put(start, bytes); }

static void *takeFromHeap(size_t bytes) {
  if (void *start = heap.take(bytes))
    return start;
  size_t more = std::max(bytes, kHeapGrowth);
  auto *start = static_cast<char *>(mapPages(more));
  if (start && more > bytes)
    heap.put(start + bytes, more - bytes);
  return start;
}

Block Block::allocate(int64_t bytes, Demand demand) {
  if (bytes < 0)
    return {};
  size_t size = roundUp(std::max<size_t>(bytes, 1), kAlignment);
  if (size < kSmallestMapping) {
    void *start = std::aligned_alloc(kAlignment, size);
    return start ? Block(start, size, releaseToMalloc) : Block();
  }

  static const size_t pageSize = sysconf(_SC_PAGESIZE);
  if (demand == Demand::Alternating)
    if (void *start = takeFromHeap(roundUp(size, pageSize)))
      return {start, roundUp(size, pageSize), releaseToHeap};
  bool repeated = demand == Demand::Repeated;
  size = roundUp(repeated ? sizeClassOf(size) : size, pageSize);
  void *start = repeated ? cache.take(size) : nullptr;
  if (!start)
    start = mapPages(size);
  if (!start) {
    emptyCache();
    start = mapPages(size);
  }
  return start ? Block(start, size, repeated ? releaseToCache : unmap)
               : Block();
}

void Block::emptyCache() {
  cache.clear();
  heap.clear();
}
