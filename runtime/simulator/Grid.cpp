// Blocks run one after another. Within one, each warp runs as far as it can
// before the next one starts, and so does each lane of a warp. That is as far
// from lockstep as a GPU may go.

#include "Grid.h"

#include "Fault.h"
#include "Fiber.h"
#include "SharedMemory.h"
#include "Warp.h"
#include "lowering_simulator.h"

#include <vector>

using namespace lowering;
using namespace lowering::simulator;

namespace {

/// Why a thread is not running.
enum class Stop : uint8_t { Exit, Barrier, Shuffle, LoadMatrices, Mma, Fault };

/// The operands of the instruction at which a thread waits.
struct Operands {
  int32_t variant; // A shuffle's mode, a count of matrices or an mma's type.
  int32_t a, b, c, membermask, shuffled;
  bool isTransposed;
  const void *row;
  uint32_t *registers;
};

/// A parameter, or shared memory. A scalar has no bytes.
struct Buffer {
  uintptr_t start = 0;
  int64_t bytes = 0;
  bool isWritable = false;
};

struct Access {
  const void *address;
  int32_t parameter, bytes, alignment;
  bool isWrite;
};

class Grid;

struct Thread : LoweringThread {
  void wait(Stop instruction, int32_t at) {
    stop = instruction;
    site = at;
    fiber.suspend();
  }

  bool isWith(const Thread &other) const {
    return stop == other.stop && site == other.site;
  }

  Grid *grid = nullptr;
  Fiber fiber;
  Stop stop = Stop::Exit;
  int32_t site = 0;
  Operands operands = {};
};

class Grid {
public:
  Grid(const Launch &launch, Order order, Interruption &interruption);

  void run() {
    for (int64_t step = 0; step < launch.blocks; ++step)
      runBlock(inOrder(step, launch.blocks));
  }

private:
  int64_t inOrder(int64_t step, int64_t count) const {
    return order == Order::Ascending ? step : count - 1 - step;
  }

  void runBlock(int64_t block);
  void runWarp(Thread *lanes);
  void runThread(Thread &thread);
  void checkTogether(const Thread &one, const Thread &other) const;
  void shuffle(Thread *lanes) const;
  void loadMatrices(Thread *lanes);

  const Buffer *bufferOf(int32_t parameter) const {
    auto index = size_t(parameter) - size_t(LOWERING_SHARED_MEMORY);
    return index < buffers.size() ? &buffers[index] : nullptr;
  }
  bool admit(const Access &access, SharedMemory::User user);
  std::string describeRefusal(const Access &access,
                              SharedMemory::User user) const;

  template <typename... Parts>
  [[noreturn]] void fail(const Thread &thread, const Parts &...parts) const {
    throw Fault("block ", thread.block, ", thread ", thread.thread, ": ",
                parts...);
  }

  template <bool IsWrite>
  static void onAccess(LoweringThread *self, const void *address,
                       int32_t parameter, int32_t bytes, int32_t alignment);

  const Launch &launch;
  Order order;
  Interruption &interruption;
  SharedMemory shared;
  std::vector<Buffer> buffers;
  std::vector<Thread> threads;
  Access refused = {};
};

} // namespace

static void onBarrier(LoweringThread *self, int32_t site) {
  static_cast<Thread *>(self)->wait(Stop::Barrier, site);
}

static int32_t onShuffle(LoweringThread *self, int32_t site, int32_t mode,
                         int32_t a, int32_t b, int32_t c, int32_t membermask) {
  auto &thread = *static_cast<Thread *>(self);
  thread.operands.variant = mode;
  thread.operands.a = a;
  thread.operands.b = b;
  thread.operands.c = c;
  thread.operands.membermask = membermask;
  thread.wait(Stop::Shuffle, site);
  return thread.operands.shuffled;
}

static void onLoadMatrices(LoweringThread *self, int32_t site, int32_t count,
                           int32_t isTransposed, const void *row,
                           uint32_t *registers) {
  auto &thread = *static_cast<Thread *>(self);
  thread.operands.variant = count;
  thread.operands.isTransposed = isTransposed;
  thread.operands.row = row;
  thread.operands.registers = registers;
  thread.wait(Stop::LoadMatrices, site);
}

static void onMma(LoweringThread *self, int32_t site, int32_t type,
                  uint32_t *registers) {
  auto &thread = *static_cast<Thread *>(self);
  thread.operands.variant = type;
  thread.operands.registers = registers;
  thread.wait(Stop::Mma, site);
}

template <bool IsWrite>
void Grid::onAccess(LoweringThread *self, const void *address,
                    int32_t parameter, int32_t bytes, int32_t alignment) {
  auto &thread = *static_cast<Thread *>(self);
  Access access{address, parameter, bytes, alignment, IsWrite};
  if (thread.grid->admit(access, SharedMemory::ofThread(thread.thread)))
    return;
  // No exception may unwind through generated code.
  thread.grid->refused = access;
  thread.wait(Stop::Fault, 0);
}

template <typename T>
static PerLane<T> gather(const Thread *lanes, T Operands::*operand) {
  PerLane<T> values;
  for (int lane = 0; lane < kLanes; ++lane)
    values[lane] = lanes[lane].operands.*operand;
  return values;
}

static std::string describeStop(const Thread &thread) {
  if (thread.stop == Stop::Exit)
    return "has exited";
  const char *name = thread.stop == Stop::Barrier   ? "barrier"
                     : thread.stop == Stop::Shuffle ? "shfl"
                     : thread.stop == Stop::Mma     ? "mma"
                                                    : "ldmatrix";
  return join("waits at the ", name, " of site ", thread.site);
}

Grid::Grid(const Launch &launch, Order order, Interruption &interruption)
    : launch(launch), order(order), interruption(interruption),
      shared(launch.kernel.shared_bytes), threads(launch.kernel.threads) {
  buffers.push_back({reinterpret_cast<uintptr_t>(shared.data()),
                     launch.kernel.shared_bytes, true});
  for (int i = 0; char letter = launch.kernel.parameters[i]; ++i)
    buffers.push_back(letter == 's' ? Buffer()
                                    : Buffer{reinterpret_cast<uintptr_t>(
                                                 launch.arguments[i].data),
                                             launch.bytes[i], letter == 'w'});
  for (int64_t i = 0; i < launch.kernel.threads; ++i) {
    static_cast<LoweringThread &>(threads[i]) = {i,
                                                 0,
                                                 shared.data(),
                                                 onAccess<false>,
                                                 onAccess<true>,
                                                 onBarrier,
                                                 onShuffle,
                                                 onLoadMatrices,
                                                 onMma};
    threads[i].grid = this;
  }
}

void Grid::runBlock(int64_t block) {
  shared.startBlock();
  for (Thread &thread : threads)
    thread.block = block;
  int64_t warps = launch.kernel.threads / kLanes;
  while (true) {
    for (int64_t step = 0; step < warps; ++step) {
      if (interruption.poll())
        throw Interrupted();
      runWarp(&threads[inOrder(step, warps) * kLanes]);
    }
    for (int64_t warp = 1; warp < warps; ++warp)
      checkTogether(threads[warp * kLanes], threads[0]);
    if (threads[0].stop == Stop::Exit)
      return;
    shared.passBarrier();
  }
}

/// Up to a barrier or the end.
void Grid::runWarp(Thread *lanes) {
  while (true) {
    for (int step = 0; step < kLanes; ++step)
      runThread(lanes[inOrder(step, kLanes)]);
    for (int lane = 1; lane < kLanes; ++lane)
      checkTogether(lanes[lane], lanes[0]);
    switch (lanes->stop) {
    case Stop::Shuffle:
      shuffle(lanes);
      break;
    case Stop::LoadMatrices:
      loadMatrices(lanes);
      break;
    case Stop::Mma:
      multiplyMatrices(lanes->operands.variant,
                       gather(lanes, &Operands::registers));
      break;
    default:
      return;
    }
  }
}

void Grid::runThread(Thread &thread) {
  auto body = [](void *self) {
    auto &thread = *static_cast<Thread *>(self);
    const Launch &launch = thread.grid->launch;
    reinterpret_cast<LoweringSimulatedKernel>(
        const_cast<void *>(launch.kernel.code))(&thread, launch.arguments);
    thread.stop = Stop::Exit;
    thread.site = 0;
  };
  if (thread.fiber.hasFinished())
    thread.fiber.start(body, &thread);
  else
    thread.fiber.resume();
  if (thread.stop == Stop::Fault)
    fail(thread,
         describeRefusal(refused, SharedMemory::ofThread(thread.thread)));
}

void Grid::checkTogether(const Thread &one, const Thread &other) const {
  if (!one.isWith(other))
    fail(one, "it ", describeStop(one), ", while thread ", other.thread, " ",
         describeStop(other));
}

void Grid::shuffle(Thread *lanes) const {
  for (int lane = 0; lane < kLanes; ++lane) {
    Operands &own = lanes[lane].operands;
    if (own.membermask != -1)
      fail(lanes[lane], "its shfl leaves some lanes out of the membermask");
    own.shuffled =
        lanes[shuffleSource(own.variant, lane, own.b, own.c)].operands.a;
  }
}

void Grid::loadMatrices(Thread *lanes) {
  int count = lanes->operands.variant;
  if (count != 1 && count != 2 && count != 4)
    fail(*lanes, "ldmatrix loads 1, 2 or 4 matrices, not ", count);
  // A row goes to other lanes than the one that names it.
  SharedMemory::User warp = SharedMemory::ofWarp(lanes->thread / kLanes);
  for (int lane = 0; lane < count * kMatrixRows; ++lane) {
    Access access{lanes[lane].operands.row, LOWERING_SHARED_MEMORY,
                  kMatrixRowBytes, kMatrixRowBytes, false};
    if (!admit(access, warp))
      fail(lanes[lane], "in ldmatrix, ", describeRefusal(access, warp));
  }
  simulator::loadMatrices(count, lanes->operands.isTransposed,
                          gather(lanes, &Operands::row),
                          gather(lanes, &Operands::registers));
}

static int64_t offsetOf(const Access &access, const Buffer &buffer) {
  return int64_t(reinterpret_cast<uintptr_t>(access.address) - buffer.start);
}

static bool isInside(const Access &access, const Buffer &buffer) {
  int64_t offset = offsetOf(access, buffer);
  return offset >= 0 && offset <= buffer.bytes - access.bytes;
}

static bool isAligned(const Access &access) {
  return !(reinterpret_cast<uintptr_t>(access.address) &
           (access.alignment - 1));
}

[[gnu::always_inline]] inline bool Grid::admit(const Access &access,
                                               SharedMemory::User user) {
  const Buffer *buffer = bufferOf(access.parameter);
  if (!buffer || !isInside(access, *buffer) || !isAligned(access))
    return false;
  if (access.parameter != LOWERING_SHARED_MEMORY)
    return buffer->isWritable || !access.isWrite;
  int64_t offset = offsetOf(access, *buffer);
  return access.isWrite ? shared.write(offset, access.bytes, user)
                        : shared.read(offset, access.bytes, user);
}

std::string Grid::describeRefusal(const Access &access,
                                  SharedMemory::User user) const {
  const Buffer *buffer = bufferOf(access.parameter);
  bool isShared = access.parameter == LOWERING_SHARED_MEMORY;
  if (!buffer ||
      (!isShared && launch.kernel.parameters[access.parameter] == 's'))
    return join("it uses parameter ", access.parameter, ", which is no buffer");
  int64_t offset = offsetOf(access, *buffer);
  std::string action =
      join("it ", access.isWrite ? "writes " : "reads ", access.bytes,
           " bytes at offset ", offset, " of ",
           isShared ? "shared memory" : join("parameter ", access.parameter));
  if (!isInside(access, *buffer))
    return join("out of bounds: ", action, ", which has ", buffer->bytes);
  if (!isAligned(access))
    return join(action, ", which is not aligned to ", access.alignment);
  if (!isShared)
    return join(action, ", which it may only read");
  return shared.describeConflict(offset, access.bytes, user, access.isWrite);
}

void simulator::runGrid(const Launch &launch, Order order,
                        Interruption &interruption) {
  Grid(launch, order, interruption).run();
}
