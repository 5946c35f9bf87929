#include "Journal.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <pthread.h>
#include <unordered_set>

using namespace lowering;

constexpr size_t kPageBytes = size_t{256} << 10;

/// Guards every journal. A call writes only what it has remembered, so whoever
/// holds this can tell the old contents of all memory.
static std::mutex mutex;

/// Never destroyed, since a call may be running while the process exits.
static auto &openJournals = *new std::unordered_set<Journal *>;

const int Journal::forkHandlers = pthread_atfork(
    [] { mutex.lock(); }, [] { mutex.unlock(); },
    [] {
      mutex.unlock();
      for (auto it = openJournals.begin(); it != openJournals.end();) {
        if ((*it)->caller == std::this_thread::get_id()) {
          ++it;
          continue;
        }
        (*it)->restore();
        it = openJournals.erase(it);
      }
    });

static void apply(const Journal::Copy &copy) {
  if (copy.bytes > 0 && copy.from != copy.to)
    std::memcpy(copy.to, copy.from, copy.bytes);
}

void Journal::remember(void *data, size_t bytes) {
  // Outside the lock, since a fork takes the blocks' too, in either order.
  if (pages.empty() || pages.back().capacity() - usedOfLastPage < bytes) {
    auto size = int64_t(std::max(bytes, kPageBytes));
    Block page = Block::allocate(size, Demand::Repeated);
    if (!page.data())
      throw std::bad_alloc();
    pages.push_back(std::move(page));
    usedOfLastPage = 0;
  }
  char *saved = static_cast<char *>(pages.back().data()) + usedOfLastPage;
  usedOfLastPage += bytes;
  apply({static_cast<char *>(data), saved, bytes});
  std::lock_guard lock(mutex);
  if (entries.empty())
    openJournals.insert(this);
  entries.push_back({saved, static_cast<char *>(data), bytes});
}

void Journal::restore() {
  std::for_each(entries.rbegin(), entries.rend(), apply);
  entries.clear();
}

void Journal::undo() {
  if (pages.empty())
    return;
  std::lock_guard lock(mutex);
  restore();
  openJournals.erase(this);
}

void Journal::commit(const std::vector<Copy> &last) {
  if (pages.empty() && last.empty())
    return;
  std::lock_guard lock(mutex);
  std::for_each(last.begin(), last.end(), apply);
  entries.clear();
}

void Journal::readCommitted(const std::vector<Copy> &copies) {
  std::lock_guard lock(mutex);
  for (const Copy &copy : copies) {
    apply(copy);
    for (const Journal *journal : openJournals) {
      const std::vector<Copy> &entries = journal->entries;
      for (auto old = entries.rbegin(); old != entries.rend(); ++old)
        if (old->to >= copy.from && old->to < copy.from + copy.bytes)
          apply({old->from, copy.to + (old->to - copy.from), old->bytes});
    }
  }
}
