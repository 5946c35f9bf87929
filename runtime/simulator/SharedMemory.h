#ifndef LOWERING_RUNTIME_SIMULATOR_SHAREDMEMORY_H
#define LOWERING_RUNTIME_SIMULATOR_SHAREDMEMORY_H

#include "Memory.h"

#include <cstring>
#include <string>
#include <vector>

namespace lowering::simulator {

/// What memory holds until it is written: NaN as a float, and -1 as an integer.
constexpr int kPoison = 0xFF;

/// A block's shared memory, with a record of who has used each byte since the
/// last barrier. That finds a race in whatever order the threads run.
class SharedMemory {
public:
  /// A thread, or a warp that reads as one.
  using User = int16_t;
  static User ofThread(int64_t thread) { return User(kFirstThread + thread); }
  static User ofWarp(int64_t warp) { return User(kFirstWarp + warp); }

  explicit SharedMemory(int64_t bytes);

  void *data() const { return memory.data(); }

  void startBlock();
  void passBarrier();

  /// Each records an access within bounds, or returns false if it is a fault.
  bool read(size_t offset, int bytes, User user) {
    return inPieces(offset, bytes, [&](auto marks, size_t at) {
      return readPiece<decltype(marks)>(at, user);
    });
  }
  bool write(size_t offset, int bytes, User user) {
    return inPieces(offset, bytes, [&](auto marks, size_t at) {
      return writePiece<decltype(marks)>(at, user);
    });
  }

  /// Why `read` or `write` has just failed.
  std::string describeConflict(size_t offset, int bytes, User user,
                               bool isWrite) const;

private:
  /// A byte's writer may be `kSettled`, which is anyone before a barrier. Its
  /// reader is the first one, with `kAndOthers` if there were more.
  enum : User {
    kNobody,
    kSettled,
    kFirstThread,
    kFirstWarp = 0x2000,
    kAndOthers = 0x4000
  };

  // The simulator spends most of its time here, so marks go in vectors.
  using Marks1 = User __attribute__((vector_size(2)));
  using Marks4 = User __attribute__((vector_size(8)));
  using Marks8 = User __attribute__((vector_size(16)));

  template <typename Visit>
  [[gnu::always_inline]] static bool inPieces(size_t offset, int bytes,
                                              Visit visit) {
    if (bytes == 16)
      return visit(Marks8(), offset) && visit(Marks8(), offset + 8);
    if (bytes == 8)
      return visit(Marks8(), offset);
    if (bytes == 4)
      return visit(Marks4(), offset);
    for (int i = 0; i < bytes; ++i)
      if (!visit(Marks1(), offset + i))
        return false;
    return true;
  }

  template <typename Marks> static Marks marksAt(const User *first) {
    Marks marks;
    std::memcpy(&marks, first, sizeof marks);
    return marks;
  }

  template <typename Marks> static bool isAny(Marks mask) {
    uint64_t words[2] = {};
    std::memcpy(words, &mask, sizeof mask);
    return words[0] | words[1];
  }

  template <typename Marks> bool readPiece(size_t offset, User user) {
    auto writer = marksAt<Marks>(&writers[offset]);
    if (isAny((writer != User{kSettled}) & (writer != user)))
      return false;
    auto reader = marksAt<Marks>(&readers[offset]);
    reader |= (reader == User{kNobody}) & user;
    reader |= (reader != user) & User{kAndOthers};
    std::memcpy(&readers[offset], &reader, sizeof reader);
    return true;
  }

  template <typename Marks> bool writePiece(size_t offset, User user) {
    auto writer = marksAt<Marks>(&writers[offset]);
    auto reader = marksAt<Marks>(&readers[offset]);
    if (isAny(((writer > User{kSettled}) & (writer != user)) |
              ((reader != User{kNobody}) & (reader != user))))
      return false;
    writer = Marks() + user;
    std::memcpy(&writers[offset], &writer, sizeof writer);
    return true;
  }

  static std::string nameOf(User user);

  Block memory;
  std::vector<User> writers, readers;
};

} // namespace lowering::simulator

#endif
