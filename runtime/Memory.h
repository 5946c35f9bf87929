#ifndef LOWERING_RUNTIME_MEMORY_H
#define LOWERING_RUNTIME_MEMORY_H

#include <cstddef>
#include <cstdint>
#include <utility>

namespace lowering {

/// Whether a block of about this size will be asked for again.
enum class Demand : uint8_t { Once, Repeated };

/// Owns memory aligned to 64 bytes. Large blocks in repeated demand come from a
/// bounded cache and go back to it, since fresh pages fault when first touched.
class Block {
public:
  /// Null on failure, and only then.
  static Block allocate(int64_t bytes, Demand demand);

  /// Returns every cached block to the system.
  static void emptyCache();

  Block() = default;
  Block(Block &&other) noexcept { swap(other); }
  Block &operator=(Block other) noexcept {
    swap(other);
    return *this;
  }
  ~Block();

  void *data() const { return start; }
  size_t capacity() const { return bytes; }

private:
  Block(void *start, size_t bytes, Demand demand)
      : start(start), bytes(bytes), demand(demand) {}

  void swap(Block &other) noexcept {
    std::swap(start, other.start);
    std::swap(bytes, other.bytes);
    std::swap(demand, other.demand);
  }

  void *start = nullptr;
  size_t bytes = 0;
  Demand demand = Demand::Once;
};

} // namespace lowering

#endif
