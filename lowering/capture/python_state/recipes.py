"""A tensor that follows from weights and sizes alone, such as a table that is built on first use.

It needs no buffer. A later call builds it again, and is then often the same as the first.
"""

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.experimental import proxy_tensor

from lowering.capture.graphs import digests, memory
from lowering.capture.graphs.memory import memories


def tracer() -> Any:
    mode: Any = proxy_tensor.get_proxy_mode()
    return mode.tracer


def node_of(tensor: torch.Tensor) -> fx.Node | None:
    slot: Any = proxy_tensor.get_proxy_slot(tensor, tracer(), None)
    return slot and slot.proxy.node


def checkpoint(tensors: Sequence[torch.Tensor]) -> Callable[[], None]:
    """Gives what takes them back to their present nodes. An op that returns one moves it on."""
    slots = tracer().tensor_tracker
    saved = [(tensor, slots.get(tensor)) for tensor in tensors]

    def rewind() -> None:
        for tensor, slot in saved:
            slots.pop(tensor, None)
            if slot is not None:
                slots[tensor] = slot

    return rewind


def storage(tensor: torch.Tensor) -> int:
    return min(memories(tensor), default=id(tensor))


@dataclass(frozen=True)
class Recipe:
    """Its graph takes the sources, then the numbers. It outlives the export that it came from."""

    key: str
    graph: fx.Graph = dataclasses.field(compare=False)
    # The paths of the model's tensors, and constants.
    sources: Sequence[str | torch.Tensor] = dataclasses.field(compare=False)

    def build(self, held: Mapping[str, Any], numbers: Sequence[Any]) -> torch.Tensor | None:
        """None if a step gives another dtype than it did, as one under autocast does."""
        given = [*(held[x] if isinstance(x, str) else x for x in self.sources), *numbers]
        values = dict(zip(self.graph.nodes, given, strict=False))
        for step in list(self.graph.nodes)[len(given) :]:
            args, kwargs = fx.map_arg((step.args, step.kwargs), values.__getitem__)
            values[step] = step.target(*args, **kwargs)
            if getattr(values[step], "dtype", None) != step.meta["dtype"]:
                return None
        return next(x for node, x in values.items() if "is_result" in node.meta)


def recipe_for(
    tensor: torch.Tensor, nodes: Sequence[fx.Node], paths: Mapping[Any, str]
) -> tuple[Recipe, list[Any]] | None:
    """With its numbers. `nodes` are those of the call, and `paths` is for `source_of`."""
    if (result := node_of(tensor)) is None:
        return None
    steps = memory.needed(nodes, [result], lambda x: [] if _is_number(x) else digests.operands(x))
    steps = [x for x in steps if x.op == "call_function" and not _is_number(x)]
    used = dict.fromkeys([*(x for step in steps for x in digests.operands(step)), result])
    outside = [x for x in used if x not in {*steps}]
    numbers = list(filter(_is_number, outside))
    sources: Any = {x: source_of(x, paths) for x in outside if not _is_number(x)}
    if not all(map(_is_repeatable, steps)) or any(x is None for x in sources.values()):
        return None
    names: dict[fx.Node, Any]
    names = {x: y if isinstance(y, str) else digests.of_tensor(y) for x, y in sources.items()}
    names |= {node: index for index, node in enumerate(numbers)}
    graph = _graph([*sources, *numbers], steps, result)
    recipe = Recipe(digests.Digests(steps, names.get)[result], graph, [*sources.values()])
    return recipe, [node.meta["val"] for node in numbers]


def _graph(inputs: list[fx.Node], steps: list[fx.Node], result: fx.Node) -> fx.Graph:
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}

    def copy(node: fx.Node) -> fx.Node:
        if node in copies:
            return copies[node]
        dtype = node.meta["val"].dtype  # Only that of it is used.
        empty = graph.call_function(torch.empty, (0,), {"dtype": dtype})
        empty.meta["dtype"] = dtype
        return empty

    for step in steps:
        copies[step] = graph.call_function(step.target, *fx.map_arg((step.args, step.kwargs), copy))  # type: ignore[arg-type]
        copies[step].meta["dtype"] = getattr(step.meta.get("val"), "dtype", None)
    copies[result].meta["is_result"] = True
    return graph


def source_of(node: fx.Node, paths: Mapping[Any, str]) -> str | torch.Tensor | None:
    """The path of the model's tensor that a node stands for, or its constant.

    `paths` goes by placeholder, and by the id of a tensor that has none.
    """
    if node.op != "get_attr":
        return paths.get(node)
    constant = operator.attrgetter(str(node.target))(tracer().root)
    return paths.get(id(constant), constant) if isinstance(constant, torch.Tensor) else None


def _is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat)


def _is_repeatable(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return True
    return isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
