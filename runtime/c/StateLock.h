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

  /// Hold this, and take no other lock, while the state is exchanged. A child
  /// then sees the old state or the new one.
  static std::unique_lock<std::mutex> delayForks();
};

} // namespace lowering

#endif
