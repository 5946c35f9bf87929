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

from lowering.capture import digests, memory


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
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


@dataclass(frozen=True)
class Recipe:
    key: str
    steps: Sequence[fx.Node] = dataclasses.field(compare=False)
    result: fx.Node = dataclasses.field(compare=False)
    sources: Mapping[fx.Node, torch.Tensor] = dataclasses.field(compare=False)
    numbers: Sequence[fx.Node] = dataclasses.field(compare=False)

    def build(self, numbers: Sequence[Any]) -> torch.Tensor | None:
        """None if a step gives another dtype than it did, as one under autocast does."""
        values: dict[Any, Any] = {**self.sources, **dict(zip(self.numbers, numbers, strict=True))}
        for step in self.steps:
            args, kwargs = fx.map_arg((digests.arguments(step), step.kwargs), values.__getitem__)
            given_args = [
                torch.empty(0, dtype=x) if isinstance(x, torch.dtype) and x is not given else x
                for x, given in zip(args, step.args, strict=True)
            ]
            values[step] = step.target(*given_args, **kwargs)  # type: ignore[operator]
            if getattr(values[step], "dtype", None) != getattr(step.meta.get("val"), "dtype", None):
                return None
        return values[self.result]


def recipe_for(
    tensor: torch.Tensor, nodes: Sequence[fx.Node], held: Mapping[Any, torch.Tensor]
) -> Recipe | None:
    """`nodes` are those of the call, and `held` has the model's tensors by their placeholders."""
    if (result := node_of(tensor)) is None:
        return None
    steps = memory.needed(nodes, [result], lambda x: [] if _is_number(x) else digests.operands(x))
    steps = [x for x in steps if x.op == "call_function" and not _is_number(x)]
    used = dict.fromkeys([*(x for step in steps for x in digests.operands(step)), result])
    outside = [x for x in used if x not in {*steps}]
    numbers = list(filter(_is_number, outside))
    sources = {x: held_by(x, held) for x in outside if not _is_number(x)}
    if not all(map(_is_repeatable, steps)):
        return None
    if not all(isinstance(x, torch.Tensor) for x in sources.values()):
        return None
    known: Any = sources

    def given(node: fx.Node) -> Any:
        if node in numbers:
            return numbers.index(node)
        if node.op == "get_attr" and node in known:
            return digests.of_tensor(known[node])
        return node.name if node in known else None

    return Recipe(digests.Digests(steps, given)[result], steps, result, known, numbers)


def held_by(node: fx.Node, held: Mapping[Any, torch.Tensor]) -> torch.Tensor | None:
    """The tensor of the model's, or the constant, that a node stands for."""
    if node.op == "get_attr":
        return operator.attrgetter(str(node.target))(tracer().root)
    return held.get(node)


def _is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat)


def _is_repeatable(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return True
    return isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
