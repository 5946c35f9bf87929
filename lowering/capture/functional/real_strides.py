"""The strides that eager really gives a tensor. A fake tensor's are wrong after some ops."""

import contextlib
import operator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from lowering.capture.graphs import editing


def hint(number: Any) -> Any:
    """Its value in the example, or None if it depends on the data."""
    return number.node.hint if isinstance(number, torch.types.py_sym_types) else number


def stand_in(node: fx.Node, root: fx.GraphModule) -> torch.Tensor:
    """A tensor that is laid out as `node` is for the example. ATen's ops before it run on zeros."""
    with torch.no_grad(), torch.random.fork_rng(devices=()):
        return _Replay(root).value_of(node)


class _Replay:
    def __init__(self, root: fx.GraphModule) -> None:
        self._values: dict[fx.Node, Any] = {}
        self._callers = {
            body.graph: node for node in editing.all_nodes(root) for body in editing.subgraphs(node)
        }

    def value_of(self, node: fx.Node) -> Any:
        needed = {node}
        for later in reversed(node.graph.nodes):
            if later in needed:
                needed.update(later.all_input_nodes)
        for each in filter(needed.__contains__, node.graph.nodes):
            if each not in self._values:
                self._values[each] = self._run(each)
        return self._values[node]

    def _run(self, node: fx.Node) -> Any:
        op: Any = node.target
        fake = node.meta.get("val")
        if op is operator.getitem or getattr(op, "namespace", None) == "aten":
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
            with contextlib.suppress(Exception):  # Zeros may not suit it.
                return op(*args, **kwargs)
        elif node.op == "placeholder" and node.graph in self._callers:
            # A body's last arguments are its caller's last operands.
            arguments = node.graph.find_nodes(op="placeholder")
            operands = pytree.tree_leaves(self._callers[node.graph].args)
            given = dict(zip(reversed(arguments), reversed(operands), strict=False))
            return self._passed_on(given.get(node), fake)
        elif (bodies := editing.subgraphs(node)) and isinstance(fake, tuple | list):
            results = pytree.tree_leaves(bodies[-1].graph.output_node().args)
            if len(results) == len(fake):
                return [*map(self._passed_on, results, fake)]
        return pytree.tree_map(zeros_like, fake)

    def _passed_on(self, source: Any, fake: Any) -> Any:
        """The value of `source`, unless the edge of the body slices or stacks it."""
        zeros = zeros_like(fake)
        real = self.value_of(source) if isinstance(source, fx.Node) else None
        if isinstance(real, torch.Tensor) and isinstance(zeros, torch.Tensor):
            return real if (real.shape, real.dtype) == (zeros.shape, zeros.dtype) else zeros
        return zeros


def zeros_like(fake: Any) -> Any:
    if not isinstance(fake, torch.Tensor):
        return hint(fake)
    shape, strides = ([*map(hint, numbers)] for numbers in (fake.shape, fake.stride()))
    if None in (*shape, *strides):
        return torch.zeros([2 if size is None else size for size in shape], dtype=fake.dtype)
    last = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    return torch.zeros(last + 1, dtype=fake.dtype).as_strided(shape, strides)
