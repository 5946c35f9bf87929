// The two orders run side by side, one of them on copies of what the kernel may
// write. Neither is split among threads: any two blocks then run in both orders
// for certain, and a fault repeats.

#include "Launch.h"

#include "Fault.h"
#include "Memory.h"
#include "ThreadPool.h"
#include "Warp.h"

#include <algorithm>
#include <cfenv>
#include <cstring>
#include <exception>
#include <new>
#include <vector>

using namespace lowering;
using namespace lowering::simulator;

// The least that any chip from sm_80 on allows.
constexpr int64_t kMostThreads = 1024, kMostBlocks = INT32_MAX;
constexpr int64_t kMostSharedBytes = int64_t{99} << 10;
constexpr int64_t kMostParameterBytes = 4096;

constexpr uintptr_t kKeptAlignment = 64;

void simulator::checkLimits(const Launch &launch) {
  auto check = [](int64_t count, int64_t least, int64_t most,
                  const char *what) {
    if (count < least || count > most)
      throw Fault("it has ", count, " ", what, ", and a launch may have from ",
                  least, " to ", most);
  };
  const LoweringDeviceKernel &kernel = launch.kernel;
  size_t count = std::strlen(kernel.parameters);
  check(launch.blocks, 0, kMostBlocks, "blocks");
  check(kernel.threads, kLanes, kMostThreads, "threads in a block");
  check(kernel.shared_bytes, 0, kMostSharedBytes, "bytes of shared memory");
  check(int64_t(count * sizeof(LoweringSlot)), 0, kMostParameterBytes,
        "bytes of parameters");
  if (kernel.threads % kLanes)
    throw Fault("its ", kernel.threads, " threads are not whole warps");
  if (std::strspn(kernel.parameters, "rws") != count)
    throw Fault("its parameters '", kernel.parameters, "' are not r, w or s");
}

namespace {

/// A launch's arguments, with copies in place of whatever it may write.
class Replica {
public:
  explicit Replica(const Launch &original);

  Launch launch() const {
    return {original.kernel, original.blocks, slots.data(), original.bytes};
  }

  void checkEqualsOriginal() const;

private:
  const Launch &original;
  std::vector<LoweringSlot> slots;
  std::vector<Block> copies;
};

struct Run {
  Launch launch;
  Order order;
  Interruption &interruption;
  std::exception_ptr failure;
};

} // namespace

/// Kernels are compiled on the promise that they do not.
static void checkOverlaps(const Launch &launch) {
  const char *letters = launch.kernel.parameters;
  auto reaches = [&](int one, int other) {
    int64_t gap = launch.arguments[other].size - launch.arguments[one].size;
    return launch.bytes[other] > 0 && gap >= 0 && gap < launch.bytes[one];
  };
  for (int i = 0; letters[i]; ++i)
    for (int j = 0; letters[i] == 'w' && letters[j]; ++j)
      if (i != j && letters[j] != 's' && (reaches(i, j) || reaches(j, i)))
        throw Fault("parameter ", i, " is written, and overlaps parameter ", j);
}

Replica::Replica(const Launch &original)
    : original(original),
      slots(original.arguments,
            original.arguments + std::strlen(original.kernel.parameters)) {
  for (size_t i = 0; i < slots.size(); ++i) {
    int64_t bytes = original.bytes[i];
    if (original.kernel.parameters[i] != 'w' || bytes == 0)
      continue;
    auto head = int64_t(uintptr_t(slots[i].size) % kKeptAlignment);
    copies.push_back(Block::allocate(head + bytes, Demand::Repeated));
    if (!copies.back().data())
      throw std::bad_alloc();
    slots[i].data = std::memcpy(
        static_cast<char *>(copies.back().data()) + head, slots[i].data, bytes);
  }
}

void Replica::checkEqualsOriginal() const {
  for (int i = 0; char letter = original.kernel.parameters[i]; ++i) {
    auto *one = static_cast<const char *>(original.arguments[i].data);
    auto *other = static_cast<const char *>(slots[i].data);
    int64_t bytes = letter == 'w' ? original.bytes[i] : 0;
    if (bytes > 0 && std::memcmp(one, other, bytes) != 0)
      throw Fault("a race: byte ",
                  std::mismatch(one, one + bytes, other).first - one,
                  " of parameter ", i,
                  " depends on the order in which blocks and threads run");
  }
}

static void runRange(const LoweringSlot *slot, int64_t begin, int64_t end,
                     void *) {
  // The caller may flush denormals, where a worker does not.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  auto *runs = static_cast<Run *>(slot->data);
  for (Run *run = runs + begin; run != runs + end; ++run) {
    try {
      runGrid(run->launch, run->order, run->interruption);
    } catch (const std::exception &) {
      run->failure = std::current_exception();
    }
  }
  std::fesetenv(&environment);
}

void simulator::runInBothOrders(const Launch &launch, int threads,
                                Interruption &interruption) {
  if (launch.blocks == 0)
    return;
  checkOverlaps(launch);
  Replica replica(launch);
  Run runs[] = {{launch, Order::Ascending, interruption, nullptr},
                {replica.launch(), Order::Descending, interruption, nullptr}};
  LoweringSlot slot{runs};
  int32_t status =
      parallelFor(threads, runRange, &slot, std::size(runs), 0, interruption);
  if (status == LOWERING_INTERRUPTED)
    throw Interrupted();
  if (status != LOWERING_OK)
    throw std::bad_alloc();
  for (const Run &run : runs)
    if (run.failure)
      std::rethrow_exception(run.failure);
  replica.checkEqualsOriginal();
}
