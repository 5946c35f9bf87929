"""Refuses a body whose iterations differ through Python, since one trace stands for them all.

A body may still assign, as a layer does that keeps its normalised weight, if that changes nothing
for the next iteration.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from lowering.capture.graphs import digests
from lowering.capture.objects.snapshot import Change, Snapshot, is_same
from lowering.capture.python_state.unknown import Doubt, Unknown
from lowering.loops import contract

Body = tuple[fx.GraphModule, list[Any], Any]  # Its graph, that graph's operands, and its result.


def checked(body: Callable[..., Any], trace: Callable[[], Body]) -> Body:
    """What `trace` returns. It is called again, as the second iteration, if that could differ."""
    if isinstance(body, fx.GraphModule):
        return trace()
    start = Snapshot({"body_fn": body}, follows_code=True)
    first = trace()
    # How far an iterator has got does not show.
    suspects = [change.path for change in start.changes()]
    suspects += [start.paths[k] for k, x in start.objects.items() if issubclass(type(x), Iterator)]
    if not suspects:
        return first
    middle = Snapshot({"body_fn": body}, follows_code=True)
    second = trace()
    lasting = [change.path for change in middle.changes() if _goes_on(change)]
    if lasting or not _are_alike(first, second):
        raise contract.misuse(
            f"body_fn carries '{(lasting or suspects)[0]}' from one iteration to the next, which "
            "only eager can do; compute it from i, or carry it through torch.while_loop"
        )
    for change in list(start.changes()):
        _hide_tensors(change, start)
    return first


def _hide_tensors(change: Change, start: Snapshot) -> None:
    """What the last iteration computed is in no graph outside the loop."""

    def refuse(*_: Any) -> NoReturn:
        raise contract.misuse(
            f"'{change.path}' is read after body_fn has assigned to it, which only eager can do; "
            "return it as a chunk"
        )

    def is_inner(value: Any) -> bool:
        return type(value) is FakeTensor and id(value) not in start.objects

    if any(map(is_inner, pytree.tree_leaves(change.new))):
        hidden = Unknown(torch.Tensor, Doubt(refuse, refuse))
        change.put(pytree.tree_map(lambda x: hidden if is_inner(x) else x, change.new))


def _goes_on(change: Change) -> bool:
    """A new tensor in the place of another counts only if the body reads it."""
    (olds, form), (news, new_form) = map(pytree.tree_flatten, (change.old, change.new))
    return form != new_form or not all(
        is_same(old, new) or (torch.is_tensor(old) and torch.is_tensor(new))
        for old, new in zip(olds, news, strict=True)
    )


def _are_alike(first: Body, second: Body) -> bool:
    graphs = [digests.of_graph(module.graph, {}) for module, *_ in (first, second)]
    return graphs[0] == graphs[1] and _names(first[1]) == _names(second[1])


def _names(operands: Sequence[Any]) -> list[Any]:
    def name(operand: Any) -> Any:
        if isinstance(operand, FakeTensor):
            return id(operand)
        return digests.of_tensor(operand) if torch.is_tensor(operand) else str(operand)

    return [*map(name, operands)]
