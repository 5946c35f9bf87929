#include "SharedMemory.h"

#include "Fault.h"

#include <algorithm>
#include <new>

using namespace lowering;
using namespace lowering::simulator;

SharedMemory::SharedMemory(int64_t bytes)
    : memory(Block::allocate(bytes, Demand::Repeated)), writers(bytes),
      readers(bytes) {
  if (!memory.data())
    throw std::bad_alloc();
}

void SharedMemory::startBlock() {
  std::memset(data(), kPoison, writers.size());
  std::fill(writers.begin(), writers.end(), kNobody);
  std::fill(readers.begin(), readers.end(), kNobody);
}

void SharedMemory::passBarrier() {
  for (User &writer : writers)
    writer = std::min<User>(writer, kSettled);
  std::fill(readers.begin(), readers.end(), kNobody);
}

std::string SharedMemory::nameOf(User user) {
  return user >= kFirstWarp ? join("warp ", user - kFirstWarp, "'s ldmatrix")
                            : join("thread ", user - kFirstThread);
}

std::string SharedMemory::describeConflict(size_t offset, int bytes, User user,
                                           bool isWrite) const {
  for (size_t at = offset; at < offset + bytes; ++at) {
    auto access = join(isWrite ? "writes" : "reads", " byte ", at,
                       " of shared memory, which ");
    auto race = [&](const std::string &other, const char *verb) {
      return join("a race: it ", access, other, verb,
                  " with no barrier between");
    };
    User writer = writers[at], reader = readers[at];
    if (writer > kSettled && writer != user)
      return race(nameOf(writer), " wrote");
    if (!isWrite && writer == kNobody)
      return join("it ", access, "no thread has written yet");
    if (isWrite && reader != kNobody && reader != user) {
      auto first = User(reader & ~kAndOthers);
      return race(first == user ? "another thread" : nameOf(first), " read");
    }
  }
  return {};
}
