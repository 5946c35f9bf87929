#include "StandIn.h"

#include <list>

struct CUgraphNode_st {
  CUgraph graph;
  std::vector<CUgraphNode> dependencies;
  Step step;
  /// Of a copy's target, which an update cannot change. 0 for a kernel.
  int memoryType;
};

struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  CUgraph graph;
  std::map<CUgraphNode, Step> steps;
  std::vector<CUgraphNode> order;
};

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  return serve(__func__, Needs::Initialisation, [&] {
    require(flags == 0);
    *graph = create<CUgraph_st>();
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return serve(__func__, Needs::Initialisation, [&] { destroy(graph); });
}

static CUgraphNode addNode(CUgraph graph, const CUgraphNode *dependencies,
                           size_t count, Step step, int memoryType) {
  for (size_t i = 0; i < count; ++i)
    require(dependencies[i]->graph == graph);
  return &use(graph).nodes.emplace_back(
      CUgraphNode_st{graph,
                     {dependencies, dependencies + count},
                     std::move(step),
                     memoryType});
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *launch) {
  return serve(__func__, Needs::Context, [&] {
    *node = addNode(graph, dependencies, count, makeLaunch(*launch), 0);
  });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_MEMCPY3D *copy, CUcontext context) {
  return serve(__func__, Needs::Context, [&] {
    require(context);
    *node = addNode(graph, dependencies, count, makeCopy(*copy),
                    copy->dstMemoryType);
  });
}

static void schedule(CUgraphExec_st &executable, CUgraphNode node) {
  if (!executable.steps.emplace(node, node->step).second)
    return;
  for (CUgraphNode dependency : node->dependencies)
    schedule(executable, dependency);
  executable.order.push_back(node);
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph,
                            unsigned long long flags) {
  return serve(__func__, Needs::NoCapture, [&] {
    require(flags == 0);
    std::list<CUgraphNode_st> &nodes = use(graph).nodes;
    *executable = create(CUgraphExec_st{graph, {}, {}});
    // As far from the order of creation as the dependencies allow.
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node)
      schedule(**executable, &*node);
  });
}

static void update(CUgraphExec executable, CUgraphNode node, Step step,
                   int memoryType) {
  use(use(executable).graph);
  require(executable->steps.count(node) && node->memoryType == memoryType);
  executable->steps[node] = std::move(step);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable,
                                        CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *launch) {
  return serve(__func__, Needs::Context,
               [&] { update(executable, node, makeLaunch(*launch), 0); });
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable,
                                        CUgraphNode node,
                                        const CUDA_MEMCPY3D *copy,
                                        CUcontext context) {
  return serve(__func__, Needs::Context, [&] {
    require(context);
    update(executable, node, makeCopy(*copy), copy->dstMemoryType);
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return serve(__func__, Needs::NoCapture, [&] {
    for (CUgraphNode node : use(executable).order)
      executable->steps[node](stream);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return serve(__func__, Needs::Initialisation, [&] { destroy(executable); });
}
