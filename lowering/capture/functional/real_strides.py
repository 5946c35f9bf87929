"""The strides that eager really gives a tensor. A fake tensor's are wrong after some ops."""

import contextlib
import operator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree


def hint(number: Any) -> Any:
    """Its value in the example, or None if it depends on the data."""
    return number.node.hint if isinstance(number, torch.types.py_sym_types) else number


def stand_in(node: fx.Node) -> torch.Tensor:
    """A tensor that is laid out as `node` is for the example. ATen's ops before it run on zeros."""
    needed = {node}
    for later in reversed(node.graph.nodes):
        if later in needed:
            needed.update(later.all_input_nodes)
    values: dict[fx.Node, Any] = {}
    with torch.no_grad(), torch.random.fork_rng(devices=()):
        for each in filter(needed.__contains__, node.graph.nodes):
            values[each] = _run(each, values)
    return values[node]


def _run(node: fx.Node, values: dict[fx.Node, Any]) -> Any:
    op: Any = node.target
    if op is operator.getitem or getattr(op, "namespace", None) == "aten":
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        with contextlib.suppress(Exception):  # Zeros may not suit it.
            return op(*args, **kwargs)
    return pytree.tree_map(_zeros_like, node.meta.get("val"))


def _zeros_like(fake: Any) -> Any:
    if not isinstance(fake, torch.Tensor):
        return hint(fake)
    shape, strides = ([*map(hint, numbers)] for numbers in (fake.shape, fake.stride()))
    if None in (*shape, *strides):
        return torch.zeros([2 if size is None else size for size in shape], dtype=fake.dtype)
    last = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    return torch.zeros(last + 1, dtype=fake.dtype).as_strided(shape, strides)
