#ifndef LOWERING_RUNTIME_C_STATELOCK_H
#define LOWERING_RUNTIME_C_STATELOCK_H

#include <mutex>

namespace lowering {

/// Gives calls their turns on a model's state. It is free in a forked child,
/// which lacks the thread that held it.
class StateLock : public std::mutex {
public:
  StateLock();
  ~StateLock();
  StateLock(const StateLock &) = delete;
  StateLock &operator=(const StateLock &) = delete;
};

} // namespace lowering

#endif
