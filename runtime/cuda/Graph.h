#ifndef LOWERING_RUNTIME_CUDA_GRAPH_H
#define LOWERING_RUNTIME_CUDA_GRAPH_H

#include "Gpu.h"
#include "Work.h"

namespace lowering::cuda {

/// The steps of a call that may come again, and from the second time on a CUDA
/// graph of them. A call's tensors are never copied to fixed addresses: the
/// nodes whose operands have moved are updated.
class Graph {
public:
  Graph(const Gpu &gpu, Work work) : gpu(gpu), work(std::move(work)) {}
  Graph(const Graph &) = delete;
  /// The driver frees a running graph only once it has ended.
  ~Graph();

  bool fits(const Work &other) const { return work.hasStepsOf(other); }

  /// False if the driver refuses to build or to update the graph, as it may for
  /// memory that is mapped in another way. Nothing has then been launched.
  bool launch(Work &current, CUstream stream);

private:
  void build(Work &current);
  void update(Work &current);

  const Gpu &gpu;
  /// What the nodes hold.
  Work work;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  std::vector<CUgraphNode> nodes;
  bool isRefused = false;
};

} // namespace lowering::cuda

#endif
