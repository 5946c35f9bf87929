#ifndef LOWERING_RUNTIME_HEAP_H
#define LOWERING_RUNTIME_HEAP_H

#include <cstddef>
#include <map>
#include <mutex>

namespace lowering {

/// Pages that serve blocks of any size in turn, as the saved tensors and then
/// the gradients of a training step. Unlike malloc, it keeps them mapped.
class Heap {
public:
  /// Null if no free range has that many bytes, which are whole pages.
  void *take(size_t bytes);

  /// Adds mapped pages, or gives some back.
  void put(void *start, size_t bytes);

  /// Unmaps all that is free.
  void clear();

  std::mutex mutex;

private:
  std::map<char *, size_t> ranges;
};

} // namespace lowering

#endif
