#ifndef LOWERING_RUNTIME_INTERRUPTION_H
#define LOWERING_RUNTIME_INTERRUPTION_H

#include <atomic>
#include <chrono>
#include <ctime>
#include <exception>
#include <functional>
#include <thread>

namespace lowering {

/// A clock that ticks every few milliseconds, and costs next to nothing.
inline std::chrono::nanoseconds readCoarseClock() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) +
         std::chrono::nanoseconds(now.tv_nsec);
}

/// Thrown to leave a call that has been interrupted.
struct Interrupted : std::exception {};

/// Lets whoever made a long call end it early.
class Interruption {
public:
  /// Whether the call is to end. Any of its threads may ask, however often.
  [[gnu::noinline]] bool
  poll(std::chrono::nanoseconds now = readCoarseClock()) {
    if (caller == std::this_thread::get_id() && now - lastAsked > kInterval &&
        isWanted && !hasHappened()) {
      happened = isWanted();
      lastAsked = readCoarseClock();
    }
    return hasHappened();
  }

  /// For the caller's thread, after work so short that even the clock would
  /// show beside it. A long task polls by itself.
  void pollNowAndThen() {
    if (++skipped % kShortStepsPerPoll == 0)
      poll();
  }

  bool hasHappened() const { return happened.load(std::memory_order_relaxed); }

  /// Asked on the caller's thread, and seldom enough that it may be slow.
  std::function<bool()> isWanted;

private:
  static constexpr std::chrono::milliseconds kInterval{100};
  static constexpr unsigned kShortStepsPerPoll = 16;

  std::thread::id caller = std::this_thread::get_id();
  std::chrono::nanoseconds lastAsked = readCoarseClock();
  unsigned skipped = 0;
  std::atomic<bool> happened{false};
};

} // namespace lowering

#endif
