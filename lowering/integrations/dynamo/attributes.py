"""Makes inputs of the tensors that Dynamo's graph holds as attributes.

It holds those that `mark_static_address` guards, and all weights if Inductor's freezing is on.
"""

import operator
from typing import Any

import torch
from torch import fx

from lowering.integrations.dynamo import nodes


def as_inputs(module: Any) -> tuple[fx.GraphModule, list[torch.Tensor]]:
    """A graph, and the tensors that it takes last. Dynamo still needs its own as it is."""
    reads = {
        node: value
        for node in module.graph.find_nodes(op="get_attr")
        if torch.is_tensor(value := operator.attrgetter(node.target)(module))
    }
    if not reads:
        return module, []
    graph, copies, held = fx.Graph(), dict[fx.Node, fx.Node](), dict[str, fx.Node]()

    def take(node: fx.Node, source: Any) -> fx.Node:
        given: Any = graph.placeholder(node.name)
        # AOTAutograd builds its guards against aliases from the sources.
        given.meta, given._dynamo_source = dict(node.meta), source
        return given

    for node in module.graph.find_nodes(op="placeholder"):
        copies[node] = take(node, getattr(node, "_dynamo_source", None))
    tensors, sources = [], getattr(module, "_param_name_to_source", {})
    for node, tensor in reads.items():
        if node.target not in held:
            held[node.target] = take(node, sources.get(node.target))
            held[node.target].meta["tensor_dict"] = {nodes.STATIC: "guarded"}
            tensors.append(tensor)
        copies[node] = held[node.target]
    graph.output(graph.graph_copy(module.graph, copies))
    lifted: Any = fx.GraphModule(module, graph)
    lifted.meta, lifted._param_name_to_source = module.meta, {}
    return lifted, tensors
