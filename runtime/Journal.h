#ifndef LOWERING_RUNTIME_JOURNAL_H
#define LOWERING_RUNTIME_JOURNAL_H

#include "Memory.h"

#include <thread>
#include <vector>

namespace lowering {

/// What a call's arguments held where it has overwritten them. Unless it is
/// committed, that goes back: when the call ends, and in a forked child, where
/// the call never will.
class Journal {
public:
  struct Copy {
    const char *from;
    char *to;
    size_t bytes;
  };

  Journal() = default;
  Journal(const Journal &) = delete;
  ~Journal() { undo(); }

  /// Throws `std::bad_alloc`.
  void remember(void *data, size_t bytes);

  void undo();

  /// Lets the writes stand, together with these `last` ones.
  void commit(const std::vector<Copy> &last);

  /// Copies memory as it was before the calls that are still running.
  static void readCommitted(const std::vector<Copy> &copies);

private:
  void restore();

  static const int forkHandlers;
  std::thread::id caller = std::this_thread::get_id();
  /// Each is from the saved bytes to their place, the oldest first.
  std::vector<Copy> entries;
  std::vector<Block> pages;
  size_t usedOfLastPage = 0;
};

} // namespace lowering

#endif
