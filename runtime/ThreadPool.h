#ifndef LOWERING_RUNTIME_THREADPOOL_H
#define LOWERING_RUNTIME_THREADPOOL_H

#include "Interruption.h"
#include "lowering_abi.h"

namespace lowering {

constexpr int kMaxThreads = 256;

/// How much of its scratch a thread finds zero when it starts on a loop.
constexpr int64_t kScratchHeadBytes = 4;

/// `LoweringRuntime::parallel_for` on at most `threads` threads: the caller,
/// and those workers of the process's pool that no other caller is using.
/// `count` is positive.
int32_t parallelFor(int threads, LoweringTasks tasks,
                    const LoweringSlot *arguments, int64_t count,
                    int64_t scratchBytes, Interruption &interruption);

/// Makes loops leave `count` more cores to other work, or fewer if it is
/// negative. A worker that shared a core would keep the whole loop waiting.
void spareCores(int count);

} // namespace lowering

#endif
