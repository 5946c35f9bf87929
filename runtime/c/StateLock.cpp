#include "StateLock.h"

#include <new>
#include <pthread.h>
#include <unordered_set>

using namespace lowering;

static std::mutex forkMutex;

static std::unordered_set<std::mutex *> &getLiveLocks() {
  // Never destroyed, since a model may be closed while the process exits.
  static auto *locks = new std::unordered_set<std::mutex *>;
  return *locks;
}

static void freeLocksInChild() {
  for (std::mutex *lock : getLiveLocks())
    new (lock) std::mutex;
  forkMutex.unlock();
}

StateLock::StateLock() {
  [[maybe_unused]] static int registered = pthread_atfork(
      [] { forkMutex.lock(); }, [] { forkMutex.unlock(); }, freeLocksInChild);
  std::lock_guard lock(forkMutex);
  getLiveLocks().insert(this);
}

StateLock::~StateLock() {
  std::lock_guard lock(forkMutex);
  getLiveLocks().erase(this);
}
