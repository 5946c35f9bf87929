"""The backward graph, in one version for each set of results that get no gradient.

AOTAutograd would pass zeros for those. Eager leaves out their part of the graph, so that a weight
which only they use gets no gradient, and an infinity there spoils nothing.
"""

from typing import Any

import torch
from torch import fx

from lowering.integrations.dynamo import nodes
from lowering.integrations.dynamo.context import Context
from lowering.integrations.dynamo.runner import Runner, why_unseen
from lowering.integrations.dynamo.symbols import Symbols


class Backward:
    def __init__(self, module: fx.GraphModule, context: Context) -> None:
        self._boxed_call = True  # On the instance, where Dynamo's wrapper copies it from.
        self._module, self._context = module, context
        inputs = enumerate(module.graph.find_nodes(op="placeholder"))
        self._seeds = [position for position, node in inputs if _is_seed(node)]
        self._versions: dict[tuple[int, ...], tuple[Runner, list[int]]] = {}

    def __call__(self, args: list[Any]) -> Any:
        absent = tuple(position for position in self._seeds if args[position] is None)
        if absent not in self._versions:
            module = _without(self._module, absent) if absent else self._module
            self._versions[absent] = Runner(module, self._context), _aliases(module.graph)
        runner, aliases = self._versions[absent]
        if reason := why_unseen([args[position] for position in self._seeds]):
            self._context.notices.stays_eager(
                self._module.graph.output_node(), reason, "the backward"
            )
        gradients = runner.in_eager(args) if reason else runner(args)
        for position in aliases:
            gradients[position] = gradients[position].clone()
        return gradients


def _aliases(graph: fx.Graph) -> list[int]:
    """The gradients that view an earlier one's memory. Autograd would keep both as `.grad`."""
    firsts: dict[fx.Node, fx.Node] = {}
    return [
        position
        for position, node in enumerate(graph.output_node().args[0])  # type: ignore[arg-type]
        if isinstance(node, fx.Node) and firsts.setdefault(nodes.base_of(node), node) is not node
    ]


def _is_seed(node: fx.Node) -> bool:
    return node.op == "placeholder" and str(node.target).startswith("tangents")


def _without(whole: fx.GraphModule, absent: tuple[int, ...]) -> fx.GraphModule:
    graph = fx.Graph()
    graph.output(graph.graph_copy(whole.graph, {}))
    module, symbols = fx.GraphModule(whole, graph), Symbols(graph)
    inputs = graph.find_nodes(op="placeholder")
    idle = {inputs[position] for position in absent}
    active = {node for node in inputs if _is_seed(node)} - idle
    for node in list(graph.nodes):
        missing = [source for source in node.all_input_nodes if source in idle]
        if node.op == "output":
            node.args = fx.map_arg(node.args, lambda x: None if x in idle else x)
        elif active.isdisjoint(node.all_input_nodes):
            idle.update([node] * bool(missing))
        elif missing and (term := _other_term(node, missing[0])):
            node.replace_all_uses_with(term)
        else:
            active.add(node)
            with graph.inserting_before(node):
                for source in missing:
                    node.replace_input_with(source, symbols.add_blank(source, filled=True))
    graph.eliminate_dead_code(
        lambda node: (node not in idle and node.is_impure()) or node in inputs
    )
    return module


def _other_term(node: fx.Node, missing: fx.Node) -> fx.Node | None:
    """Where autograd adds two gradients of one tensor."""
    if node.target is not torch.ops.aten.add.Tensor or node.kwargs:
        return None
    (term,) = set(node.all_input_nodes) - {missing}
    types = [(x.dtype, nodes.sizes_in(x), x.stride()) for x in map(nodes.fake_of, (node, term))]
    return term if str(types[0]) == str(types[1]) else None
