#ifndef LOWERING_RUNTIME_SIMULATOR_FIBER_H
#define LOWERING_RUNTIME_SIMULATOR_FIBER_H

#include "Memory.h"

namespace lowering::simulator {

/// A function with a stack of its own, which can stop and go on later. It stays
/// on one system thread, and no exception may leave it. One that is destroyed
/// while it is stopped is not unwound.
class Fiber {
public:
  using Body = void (*)(void *argument);

  /// Runs `body` until it suspends or returns.
  void start(Body body, void *argument);
  void resume();

  /// From inside: returns to the caller of `start` or `resume`.
  void suspend();

  bool hasFinished() const { return !body; }

private:
  [[noreturn]] static void enter(Fiber *self);

  Body body = nullptr;
  void *argument = nullptr;
  Block stack;
  /// The stack pointer of whichever is not running: the fiber or its caller.
  void *other = nullptr;
};

} // namespace lowering::simulator

#endif
