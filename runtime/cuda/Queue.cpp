#include "Queue.h"

#include <algorithm>

using namespace lowering::cuda;

/// Enough for the few shapes that a dynamic program usually alternates between.
constexpr size_t kMostGraphs = 8;

Queue::Queue(std::shared_ptr<Modules> modules, CUstream stream)
    : modules(std::move(modules)), stream(stream) {
  Gpu::Scope scope(getGpu());
  if (!getGpu().isCapturing(stream))
    getGpu().releaseDiscarded();
}

Queue::~Queue() {
  const Gpu &gpu = getGpu();
  if (!graphs.empty())
    gpu.discard([old = std::make_shared<std::list<Graph>>(std::move(graphs))] {
      old->clear();
    });
  if (mailbox)
    gpu.discard(
        [&gpu, old = mailbox] { gpu.driver.cuMemFreeHost.unchecked(old); });
}

Queue::Mailbox &Queue::getMailbox() {
  if (!mailbox)
    getGpu().driver.cuMemHostAlloc(&mailbox, sizeof(Mailbox), 0);
  return *static_cast<Mailbox *>(mailbox);
}

void Queue::replay(Work &work) {
  // A graph of one node saves nothing.
  if (work.size() > 1) {
    auto known = std::find_if(graphs.begin(), graphs.end(),
                              [&](Graph &graph) { return graph.fits(work); });
    if (known != graphs.end()) {
      graphs.splice(graphs.begin(), graphs, known);
      if (known->launch(work, stream)) {
        ++replays;
        return;
      }
    } else {
      graphs.emplace_front(getGpu(), work);
      if (graphs.size() > kMostGraphs)
        graphs.pop_back();
    }
  }
  work.submit(getGpu().driver, stream);
}
