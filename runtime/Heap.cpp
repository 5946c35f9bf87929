#include "Heap.h"

#include <sys/mman.h>

using namespace lowering;

void *Heap::take(size_t bytes) {
  std::lock_guard lock(mutex);
  // The tightest fit leaves the pages that were never touched for last.
  auto best = ranges.end();
  for (auto range = ranges.begin(); range != ranges.end(); ++range)
    if (range->second >= bytes &&
        (best == ranges.end() || range->second < best->second))
      best = range;
  if (best == ranges.end())
    return nullptr;
  auto rest = ranges.extract(best);
  char *start = rest.key();
  rest.key() += bytes;
  rest.mapped() -= bytes;
  if (rest.mapped() > 0)
    ranges.insert(std::move(rest));
  return start;
}

void Heap::put(void *start, size_t bytes) {
  std::lock_guard lock(mutex);
  auto range = ranges.emplace(static_cast<char *>(start), bytes).first;
  auto joinNext = [&](auto first) {
    auto next = std::next(first);
    if (next != ranges.end() && first->first + first->second == next->first) {
      first->second += next->second;
      ranges.erase(next);
    }
  };
  joinNext(range);
  if (range != ranges.begin())
    joinNext(std::prev(range));
}

void Heap::clear() {
  std::lock_guard lock(mutex);
  for (auto [start, bytes] : ranges)
    munmap(start, bytes);
  ranges.clear();
}
