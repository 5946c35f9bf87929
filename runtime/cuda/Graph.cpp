#include "Graph.h"

using namespace lowering::cuda;

Graph::~Graph() {
  if (gpu.isForked())
    return;
  if (executable)
    gpu.driver.cuGraphExecDestroy.unchecked(executable);
  if (graph)
    gpu.driver.cuGraphDestroy.unchecked(graph);
}

bool Graph::launch(Work &current, CUstream stream) {
  if (isRefused)
    return false;
  try {
    executable ? update(current) : build(current);
  } catch (const DriverError &) {
    isRefused = true;
    return false;
  }
  std::swap(work, current);
  gpu.driver.cuGraphLaunch(executable, stream);
  return true;
}

void Graph::build(Work &current) {
  const Driver &driver = gpu.driver;
  driver.cuGraphCreate(&graph, 0);
  nodes.resize(current.size());
  for (size_t step = 0; step < nodes.size(); ++step) {
    size_t waits = step > 0;
    const CUgraphNode *previous = waits ? &nodes[step - 1] : nullptr;
    if (current.isLaunch(step)) {
      CUDA_KERNEL_NODE_PARAMS launch = current.describeLaunch(step);
      driver.cuGraphAddKernelNode_v2(&nodes[step], graph, previous, waits,
                                     &launch);
    } else {
      CUDA_MEMCPY3D copy = current.describeCopy(step);
      driver.cuGraphAddMemcpyNode(&nodes[step], graph, previous, waits, &copy,
                                  gpu.context);
    }
  }
  driver.cuGraphInstantiateWithFlags(&executable, graph, 0);
}

/// Launches that are under way keep the operands that they began with.
void Graph::update(Work &current) {
  const Driver &driver = gpu.driver;
  for (size_t step = 0; step < nodes.size(); ++step) {
    if (current.hasOperandsOf(work, step))
      continue;
    if (current.isLaunch(step)) {
      CUDA_KERNEL_NODE_PARAMS launch = current.describeLaunch(step);
      driver.cuGraphExecKernelNodeSetParams_v2(executable, nodes[step],
                                               &launch);
    } else {
      CUDA_MEMCPY3D copy = current.describeCopy(step);
      driver.cuGraphExecMemcpyNodeSetParams(executable, nodes[step], &copy,
                                            gpu.context);
    }
  }
}
