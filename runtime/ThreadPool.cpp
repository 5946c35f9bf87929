// A loop is cut into one contiguous share for each thread, and the caller
// offers all but the first to idle workers. Nobody waits for a worker to turn
// up: the threads that are running steal its share, and the offer is withdrawn.

#include "ThreadPool.h"

#include "Memory.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <mutex>
#include <new>
#include <pthread.h>
#include <thread>
#include <unistd.h>

using namespace lowering;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Past this, a waiting thread lets others have its core between looks.
constexpr auto kBusyWait = 20us;
/// Past this, it sleeps. Long enough to span the gaps between a model's loops.
constexpr auto kYieldingWait = 1ms;
/// Tasks are handed out in grains, so that tiny ones cost few atomic updates.
constexpr int64_t kGrainsPerShare = 64;
/// Past this, a thread takes fewer tasks between two polls.
constexpr auto kLongestSlice = 40ms;
/// Two lines, since CPUs prefetch them in pairs.
constexpr size_t kFalseSharingRange = 128;

static void relaxCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// False if it is time to sleep instead.
template <typename Predicate> static bool spinUntil(Predicate isReady) {
  if (isReady())
    return true;
  for (auto start = Clock::now();;) {
    for (int i = 0; i < 32; ++i) {
      relaxCpu();
      if (isReady())
        return true;
    }
    auto waited = Clock::now() - start;
    if (waited > kYieldingWait)
      return false;
    if (waited > kBusyWait)
      std::this_thread::yield();
  }
}

namespace {

/// A thread's scratch, for as long as it works on one loop. A signal's handler
/// may run another loop meanwhile, which then gets its own.
class Scratch {
public:
  explicit Scratch(int64_t bytes)
      : kept(ofThisThread), isNested(std::exchange(kept.isInUse, true)) {
    Block &block = isNested ? own : kept.block;
    if (!block.data() || block.capacity() < static_cast<size_t>(bytes))
      block = Block::allocate(bytes, Demand::Once);
    data = block.data();
    if (data)
      std::memset(data, 0, kScratchHeadBytes);
  }
  Scratch(const Scratch &) = delete;
  ~Scratch() { kept.isInUse = isNested; }

  /// Null if memory has run out.
  void *data;

private:
  struct Kept {
    Block block;
    bool isInUse;
  };
  static inline thread_local Kept ofThisThread = {};

  Kept &kept;
  bool isNested;
  Block own;
};

struct Loop;

struct alignas(8) Grains {
  int32_t begin, end;
};

struct alignas(kFalseSharingRange) Share {
  /// Takes a quarter of what is left, so chunks shrink as the end nears. The
  /// owner takes from the front and thieves from the back. Empty at the end.
  Grains take(bool isOwner) {
    Grains left = remaining.load(std::memory_order_relaxed);
    while (left.begin < left.end) {
      int32_t size = std::max(1, (left.end - left.begin) / 4);
      int32_t cut = isOwner ? left.begin + size : left.end - size;
      Grains front{left.begin, cut}, back{cut, left.end};
      if (remaining.compare_exchange_weak(left, isOwner ? back : front,
                                          std::memory_order_relaxed))
        return isOwner ? front : back;
    }
    return left;
  }

  std::atomic<Grains> remaining;
  std::atomic<bool> workerHasLeft;
  Loop *loop;
};

struct Loop {
  LoweringTasks tasks;
  const LoweringSlot *arguments;
  int64_t count, scratchBytes;
  Interruption &interruption;
  int shareCount;
  int64_t grain = 1;
  Share *shares = nullptr;
};

/// One thread's work on a loop. It runs the tasks in slices of some
/// milliseconds, and polls between them.
class Runner {
public:
  Runner(const Loop &loop, void *scratch) : loop(loop), scratch(scratch) {}

  void run(int64_t begin, int64_t end) {
    while (begin < end && !loop.interruption.hasHappened()) {
      int64_t length = std::min(slice, end - begin);
      loop.tasks(loop.arguments, begin, begin + length, scratch);
      begin += length;
      auto taken = readCoarseClock() - time;
      time += taken;
      if (taken == 0ms)
        slice = std::max(slice, 4 * length);
      else if (taken > kLongestSlice)
        slice = (length + 1) / 2;
      loop.interruption.poll(time);
    }
  }

  /// Runs `own`, then whatever is left of the other shares.
  void drain(Share *own) {
    Share *share = own;
    do {
      for (Grains chunk;
           chunk = share->take(share == own), chunk.begin < chunk.end;)
        run(chunk.begin * loop.grain,
            std::min(chunk.end * loop.grain, loop.count));
      if (++share == loop.shares + loop.shareCount)
        share = loop.shares;
    } while (share != own);
  }

private:
  const Loop &loop;
  void *scratch;
  int64_t slice = 1;
  std::chrono::nanoseconds time = readCoarseClock();
};

class alignas(kFalseSharingRange) Worker {
public:
  /// Null if the system has no thread to give. Workers live for ever.
  static Worker *start() {
    auto *worker = new (std::nothrow) Worker;
    if (!worker)
      return nullptr;
    // The thread inherits the mask, and so leaves signals to the application.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE})
      sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t thread;
    int error = pthread_create(&thread, nullptr, serve, worker);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (error) {
      delete worker;
      return nullptr;
    }
    pthread_setname_np(thread, "lowering");
    pthread_detach(thread);
    return worker;
  }

  /// False if another caller has this worker.
  bool offer(Share *share) {
    Share *idle = nullptr;
    if (!mailbox.compare_exchange_strong(idle, share))
      return false;
    if (asleep.exchange(false)) {
      std::lock_guard lock(mutex);
      wakeUp.notify_one();
    }
    return true;
  }

  /// Returns once this worker will not touch the share's loop again.
  void dismiss(Share *share) {
    auto hasLeft = [&] {
      return share->workerHasLeft.load(std::memory_order_acquire);
    };
    Share *offered = share;
    if (hasLeft() || mailbox.compare_exchange_strong(offered, nullptr))
      return;
    if (!spinUntil(hasLeft))
      // A signal's handler may have forked, and left the worker behind.
      while (!hasLeft() && getpid() == process) {
        share->loop->interruption.poll();
        std::this_thread::sleep_for(20us);
      }
  }

private:
  static void *serve(void *self) {
    auto &worker = *static_cast<Worker *>(self);
    while (true) {
      Share *share = worker.acceptOffer();
      if (Scratch scratch(share->loop->scratchBytes); scratch.data)
        Runner(*share->loop, scratch.data).drain(share);
      // In this order, so that the caller's next loop finds the worker idle.
      worker.mailbox.store(nullptr, std::memory_order_release);
      share->workerHasLeft.store(true, std::memory_order_release);
    }
  }

  Share *acceptOffer() {
    static Share busy;
    while (true) {
      Share *share = nullptr;
      if (!spinUntil([&] { return (share = mailbox.load()) != nullptr; }))
        sleepUntilOffer();
      else if (mailbox.compare_exchange_strong(share, &busy))
        return share;
    }
  }

  /// Wakes even if the offer has been withdrawn, since more are likely to come.
  void sleepUntilOffer() {
    std::unique_lock lock(mutex);
    asleep = true;
    wakeUp.wait(lock, [&] { return !asleep || mailbox.load(); });
    asleep = false;
  }

  /// Null when idle, else the share on offer or a mark that one was accepted.
  std::atomic<Share *> mailbox{nullptr};
  std::atomic<bool> asleep{false};
  std::mutex mutex;
  std::condition_variable wakeUp;
  pid_t process = getpid();
};

} // namespace

static Worker *workers[kMaxThreads];
static std::atomic<int> workerCount{0};
static std::atomic<int> sparedCores{0};
static std::mutex growing;

// A child has none of the threads, and starts its own when it needs them.
[[maybe_unused]] static const int forkHandlers =
    pthread_atfork([] { growing.lock(); }, [] { growing.unlock(); },
                   [] {
                     workerCount = sparedCores = 0;
                     growing.unlock();
                   });

/// Returns how many workers there are, which may be more or fewer.
static int ensureWorkers(int wanted) {
  if (workerCount < wanted) {
    std::lock_guard lock(growing);
    while (workerCount < wanted && (workers[workerCount] = Worker::start()))
      ++workerCount;
  }
  return workerCount;
}

/// Its large frame would slow the calls of single tasks.
[[gnu::noinline]] static void runShared(Loop loop, void *scratch) {
  int shareCount = loop.shareCount;
  if (shareCount <= 1)
    return Runner(loop, scratch).run(0, loop.count);
  Share shares[kMaxThreads];
  loop.shares = shares;
  loop.grain =
      std::max<int64_t>(1, loop.count / (shareCount * kGrainsPerShare));
  int64_t grains = (loop.count + loop.grain - 1) / loop.grain;
  auto boundary = [&](int i) {
    return static_cast<int32_t>((grains * i + shareCount - 1) / shareCount);
  };
  for (int i = 0; i < shareCount; ++i) {
    Share &share = loop.shares[i];
    share.remaining.store({boundary(i), boundary(i + 1)},
                          std::memory_order_relaxed);
    share.workerHasLeft.store(false, std::memory_order_relaxed);
    share.loop = &loop;
  }

  // Always in the same order: a worker gets the part that its cache holds.
  Worker *helpers[kMaxThreads];
  int helperCount = 0;
  int available = ensureWorkers(shareCount - 1);
  for (int i = 0; i < available && helperCount < shareCount - 1; ++i)
    if (workers[i]->offer(&loop.shares[helperCount + 1]))
      helpers[helperCount++] = workers[i];

  Runner(loop, scratch).drain(loop.shares);
  for (int i = 0; i < helperCount; ++i)
    helpers[i]->dismiss(&loop.shares[i + 1]);
}

void lowering::spareCores(int count) { sparedCores += count; }

int32_t lowering::parallelFor(int threads, LoweringTasks tasks,
                              const LoweringSlot *arguments, int64_t count,
                              int64_t scratchBytes,
                              Interruption &interruption) {
  Scratch scratch(scratchBytes);
  if (!scratch.data)
    return LOWERING_OUT_OF_MEMORY;
  if (count == 1) {
    tasks(arguments, 0, 1, scratch.data);
    interruption.pollNowAndThen();
  } else {
    threads -= std::max(sparedCores.load(std::memory_order_relaxed), 0);
    int shareCount =
        static_cast<int>(std::min<int64_t>({threads, kMaxThreads, count}));
    runShared({tasks, arguments, count, scratchBytes, interruption, shareCount},
              scratch.data);
  }
  return interruption.hasHappened() ? LOWERING_INTERRUPTED : LOWERING_OK;
}
