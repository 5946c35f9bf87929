#ifndef LOWERING_RUNTIME_MEMORY_H
#define LOWERING_RUNTIME_MEMORY_H

#include <cstddef>
#include <cstdint>
#include <utility>

namespace lowering {

/// Whether a block of about this size will be asked for again, or blocks of
/// other sizes in its place.
enum class Demand : uint8_t { Once, Repeated, Alternating };

/// Owns memory.
class Block {
public:
  using Release = void (*)(void *start, size_t bytes);

  /// Aligned to 64 bytes. Null on failure, and only then. Large blocks in
  /// repeated demand come from a bounded cache and go back to it, since fresh
  /// pages fault when first touched. Those in alternating demand come from a
  /// `Heap`.
  static Block allocate(int64_t bytes, Demand demand);

  /// Returns every cached block to the system.
  static void emptyCache();

  Block() = default;
  Block(void *start, size_t bytes, Release release)
      : start(start), bytes(bytes), release(release) {}
  Block(Block &&other) noexcept { swap(other); }
  Block &operator=(Block other) noexcept {
    swap(other);
    return *this;
  }
  ~Block() {
    if (start)
      release(start, bytes);
  }

  void *data() const { return start; }
  size_t capacity() const { return bytes; }

private:
  void swap(Block &other) noexcept {
    std::swap(start, other.start);
    std::swap(bytes, other.bytes);
    std::swap(release, other.release);
  }

  void *start = nullptr;
  size_t bytes = 0;
  Release release = nullptr;
};

} // namespace lowering

#endif
