#ifndef LOWERING_RUNTIME_CUDA_QUEUE_H
#define LOWERING_RUNTIME_CUDA_QUEUE_H

#include "Graph.h"
#include "Modules.h"

#include <list>

namespace lowering::cuda {

/// What one library's calls on one stream keep between them. One call at a time
/// may use it.
class Queue {
public:
  Queue(std::shared_ptr<Modules> modules, CUstream stream);
  Queue(const Queue &) = delete;
  ~Queue();

  /// Page-locked memory, for the flags of checks and a value that is read.
  struct Mailbox {
    static constexpr size_t kFlags = 1024;
    int64_t value;
    char flags[kFlags];
  };
  Mailbox &getMailbox();

  /// Submits all the work of a call, as a graph if a recent call had the same
  /// steps.
  void replay(Work &work);

  int64_t countReplays() const { return replays; }
  const Gpu &getGpu() const { return *modules->gpu; }

  const std::shared_ptr<Modules> modules;
  const CUstream stream; // NOLINT(misc-misplaced-const)

private:
  void *mailbox = nullptr;
  int64_t replays = 0;
  /// The most recently used comes first.
  std::list<Graph> graphs;
};

} // namespace lowering::cuda

#endif
