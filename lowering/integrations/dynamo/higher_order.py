"""Gradients that can be differentiated again, which AOTAutograd's cannot.

With `create_graph=True`, a hook replaces them by those of the same graph in eager.
"""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch.autograd.graph import get_gradient_edge

from lowering.capture.graphs import editing

_CUSTOM = torch.ops.higher_order.autograd_function_apply


class Call:
    """What it takes to run a call again. Make it before the call."""

    def __init__(
        self, eager: fx.GraphModule, args: Sequence[Any], written: Collection[int], draws: bool
    ) -> None:
        self._eager, self._args = eager, list(args)
        for position in written:
            self._args[position] = args[position].clone()
        self._written, self._seeds = written, ()
        self._edges = {i: _edge(args[i]) for i in written if args[i].requires_grad}
        self._versions = self._find_versions()
        self._random_state = torch.get_rng_state() if draws else None
        self._autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def watch(self, node: Any, results: Sequence[Any], returned: Sequence[int]) -> None:
        """`node` is the call's in autograd's graph. Its first outputs are the inputs `returned`."""
        self._inputs = [(id(function), number) for function, number in node.next_functions]
        self._nodes = node.next_functions  # Their ids last only while they are held.
        # For each of the node's outputs: which result it is, or is the base of.
        self._outputs = {
            x.output_nr: (position, x is not result)
            for position, result in enumerate(results)
            if isinstance(result, torch.Tensor)
            for x in (result._base, result)
            if x is not None and x.grad_fn is node
        }
        self._outputs |= {number: (len(results) + i, False) for number, i in enumerate(returned)}
        node.register_prehook(self._hold)
        node.register_hook(self._replace)

    def _find_versions(self) -> list[int]:
        return [x._version for x in self._args if torch.is_tensor(x) and not x.is_inference()]

    @torch.compiler.disable
    def _hold(self, seeds: Any) -> Any:
        """AOTAutograd fails to change the strides of a seed that has a gradient of its own."""
        if not torch.is_grad_enabled():
            return None
        self._seeds = seeds
        return tuple(None if seed is None else seed.detach() for seed in seeds)

    @torch.compiler.disable
    def _replace(self, gradients: Any, _seeds: Any) -> Any:
        seeds, self._seeds = self._seeds, ()
        found = self._in_eager(gradients, seeds) if torch.is_grad_enabled() else None
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self._args = []
        return found

    def _in_eager(self, gradients: Any, seeds: Any) -> Any:
        given = {number: seed for number, seed in enumerate(seeds) if seed is not None}
        if self._find_versions() != self._versions or not given.keys() <= self._outputs.keys():
            raise RuntimeError(
                "lowering: create_graph=True runs the compiled code again in eager, and one of its "
                "inputs has been written to since; pass a clone of that input"
            )
        if not given:
            return None
        if any(node.target is _CUSTOM for node in editing.all_nodes(self._eager)):
            raise RuntimeError(
                "lowering: create_graph=True cannot differentiate the backward of a custom "
                "autograd function that Dynamo has traced; call it under torch.compiler.disable"
            )
        edges = {
            i: _edge(x) for i, x in enumerate(self._args) if getattr(x, "requires_grad", False)
        }
        own = [x.view_as(x) if i in edges else x for i, x in enumerate(self._args)]
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.autocast("cpu", *self._autocast))
            if self._random_state is not None:
                stack.enter_context(torch.random.fork_rng(devices=()))
                torch.set_rng_state(self._random_state)
            args = [x.clone() if i in self._written else x for i, x in enumerate(own)]
            results = [*self._eager(*args), *args]
        places = map(self._outputs.__getitem__, given)
        outputs = [results[i]._base if is_base else results[i] for i, is_base in places]
        found = torch.autograd.grad(
            outputs,
            [own[i] for i in edges],
            [*given.values()],
            create_graph=True,
            allow_unused=True,
        )
        totals: dict[Any, torch.Tensor] = {}
        for (function, number), gradient in zip((edges | self._edges).values(), found, strict=True):
            if gradient is not None:
                key = id(function), number
                totals[key] = totals[key] + gradient if key in totals else gradient
        pairs = zip(self._inputs, gradients, strict=True)
        return tuple(None if old is None else totals.pop(key, None) for key, old in pairs)


def _edge(tensor: torch.Tensor) -> tuple[Any, int]:
    return get_gradient_edge(tensor)[:2]
