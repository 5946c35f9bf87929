"""Watches a partition's nodes run on fake tensors: what they write, and what shares memory.

Compiled code reads its operands and returns new tensors. So a node that writes to an operand stays
in eager, and a view that is wanted afterwards is taken again, in eager, from its compiled base.
"""

import inspect
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from lowering.capture.graphs.memory import memories
from lowering.integrations.dynamo import layout, nodes
from lowering.integrations.dynamo.fast_paths import UNFUSED

_HALF = (torch.float16, torch.bfloat16)
_DROPOUTS = (functional.dropout, functional.alpha_dropout)


@dataclass(frozen=True)
class Refusal:
    """Why a node stays in eager. A `reason` of None is not worth a warning."""

    reason: str | None
    subject: str | None = None  # What the warning names, if not the node's own op.


@dataclass(frozen=True)
class Results:
    """How to get a partition's outputs."""

    computed: list[fx.Node]  # By compiled code, which returns the leaves of each.
    templates: list[Any]
    orders: list[layout.Order | None]  # For each leaf. A number has None.
    differentiable: list[bool]  # For each leaf that is a tensor.
    # Then, in order: each node is the same object as another, or with None is run in eager.
    replayed: list[tuple[fx.Node, fx.Node | None]]


class Placement:
    """Where tracing expects a node's results to lie in memory."""

    def __init__(self, node: fx.Node, fakes: nodes.Values) -> None:
        self._node = node
        self.is_alias = is_alias(node, fakes)
        self.has_gradient = has_gradient(node, fakes)
        self._tests = [layout.prediction(fake) for fake in nodes.tensors_in(fakes[node])]

    def has_strides_of(self, values: nodes.Values) -> bool:
        results = nodes.tensors_in(values[self._node])
        return all(test(result) for test, result in zip(self._tests, results, strict=True))


def is_alias(node: fx.Node, values: nodes.Values) -> bool:
    inputs = nodes.tensors_in([values[source] for source in node.all_input_nodes])
    return bool(memories(nodes.tensors_in(values[node])) & memories(inputs))


def has_gradient(node: fx.Node, values: nodes.Values) -> bool:
    return any(result.requires_grad for result in nodes.tensors_in(values[node]))


class Survey:
    def __init__(self, operands: nodes.Values, outside: Iterable[torch.Tensor]) -> None:
        """`outside` are the operands that the user passed, and no earlier op made."""
        self.values = dict(operands)
        self.refused: dict[fx.Node, Refusal] = {}
        self.cuts: set[fx.Node] = set()
        self.placements: dict[fx.Node, Placement] = {}
        self._operands = set(operands)
        self._operand_memory = memories(nodes.tensors_in(list(operands.values())))
        self._outside_memory = memories(list(outside))
        self._same: dict[fx.Node, fx.Node] = {}
        self._views: set[fx.Node] = set()
        self._detached_memory: set[int] = set()

    def run(self, node: fx.Node) -> None:
        sources = node.all_input_nodes
        inputs = nodes.tensors_in([self.values[source] for source in sources])
        before = [(tensor._version, _description(tensor)) for tensor in inputs]
        if _is_idle_dropout(node, self.values):
            value = inputs[0]
        else:
            value = nodes.evaluate(node, self.values, UNFUSED.get(node.target))
        self.values[node] = value
        results = nodes.tensors_in(value)
        inside = nodes.tensors_in([nodes.example_of(inner) for inner in nodes.inner_nodes(node)])
        if refusal := _refusal_of_types([*inputs, *results, *inside]):
            self.refused[node] = refusal
            return
        self.placements[node] = Placement(node, self.values)
        pairs = list(zip(inputs, before, strict=True))
        written = memories([tensor for tensor, (version, _) in pairs if tensor._version != version])
        if re.fullmatch(r"(aten\.)?_foreach_\w+_(\.\w+)?", nodes.name_of(node)):
            # These leave a fake's version as it was.
            written |= memories(nodes.tensors_in(nodes.substitute(node.args[0], self.values)))
        if written & self._outside_memory:
            self.refused[node] = Refusal("it writes to an input or a buffer")
        elif written & self._operand_memory or any(_description(t) != d for t, (_, d) in pairs):
            self.refused[node] = Refusal(None)
        elif written & self._detached_memory and any(t.requires_grad for t in inputs):
            self.refused[node] = Refusal(None)  # That memory has two histories.
        elif results and (same := [n for n in sources if self.values[n] is value]):
            self._same[node] = same[0]
        elif self.placements[node].is_alias and not self._picks_new_tensor(node):
            self._views.add(node)
            if "detach" in nodes.name_of(node):
                self._detached_memory |= memories(results)
            if written or not memories(results) <= memories(inputs):
                self.refused[node] = Refusal(None)  # Running it again would do more than view.

    def results(self, outputs: Sequence[fx.Node]) -> Results:
        needed = set(outputs)
        for node in reversed(self.values):
            if node in needed and node in self._same:
                needed.add(self._same[node])
            elif node in needed and node in self._views:
                needed.update(node.all_input_nodes)
        own = [node for node in self.values if node in needed and node not in self._operands]
        replayed = {node: self._same.get(node) for node in own if self._is_alias(node)}
        computed = [node for node in own if node not in replayed]
        orders, seen = [], set[int]()
        for node in computed:
            for leaf in nodes.leaves(self.values[node]):
                is_tensor = isinstance(leaf, torch.Tensor)
                orders.append(layout.order_of(leaf) if is_tensor else None)
                if is_tensor and (orders[-1] is None or seen & memories(leaf)):
                    self.refused.setdefault(node, Refusal(None))
                seen |= memories(nodes.tensors_in(leaf))
        self._cut_for_gradients(computed, outputs)
        templates = [_blank(self.values[node]) for node in computed]
        tensors = nodes.tensors_in([self.values[node] for node in computed])
        differentiable = [tensor.requires_grad for tensor in tensors]
        return Results(computed, templates, orders, differentiable, list(replayed.items()))

    def _is_alias(self, node: fx.Node) -> bool:
        return node in self._same or node in self._views

    def _picks_new_tensor(self, node: fx.Node) -> bool:
        """Taking `values` from the result of `max` is no reason to compute `indices`."""
        source = node.args[0] if node.target is operator.getitem else None
        return (
            isinstance(source, fx.Node)
            and isinstance(self.values[source], tuple | list)
            and source not in self._operands
            and not self._is_alias(source)
        )

    def _cut_for_gradients(self, computed: list[fx.Node], outputs: Sequence[fx.Node]) -> None:
        """Ends the partition at each tensor that the user gets and that later nodes go on from.

        Otherwise its hooks and `autograd.grad` would miss the gradient that comes through them.
        """
        if not any(t.requires_grad for n in computed for t in nodes.tensors_in(self.values[n])):
            return
        shown = {
            id(nodes.example_of(source))
            for user in outputs[0].graph.nodes
            if not nodes.is_tensor_code(user)
            for source in user.all_input_nodes
        }
        tracked = [n for n, value in self.values.items() if getattr(value, "requires_grad", False)]
        last = {id(self.values[node]): node for node in tracked if node not in self._operands}
        for node in outputs:
            value = self.values[node]
            if id(value) in last and id(nodes.example_of(node)) in shown:
                final = last[id(value)]
                names = [n for n in tracked if self.values[n] is value]
                if any(user in self.values and user > final for n in names for user in n.users):
                    self.cuts.add(final)


def _is_idle_dropout(node: fx.Node, values: nodes.Values) -> bool:
    """In eager it returns its input, and on a fake tensor a copy."""
    if node.target not in _DROPOUTS:
        return False
    function: Any = node.target
    call = inspect.signature(function).bind(*node.args, **node.kwargs)
    call.apply_defaults()
    given = nodes.substitute(dict(call.arguments), values)
    return given["training"] is False or (isinstance(given["p"], float) and given["p"] == 0)


def _refusal_of_types(tensors: Sequence[torch.Tensor]) -> Refusal | None:
    for tensor in tensors:
        if tensor.dtype in _HALF:
            # Kernels keep float32 between fused ops, where eager rounds after each.
            return Refusal("kernels would round differently", f"code on {tensor.dtype}")
        if tensor.device.type != "cpu":
            return Refusal("only the cpu is supported", f"code on {tensor.device.type}")
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            return Refusal("only dense tensors are supported")
    return None


def _description(tensor: torch.Tensor) -> Any:
    """What `out=` may change besides the elements."""
    return layout.hints(tensor.shape), memories(tensor)


def _blank(value: Any) -> Any:
    """The structure of a value, without its fakes."""
    return nodes.rebuild(value, iter([0] * len(nodes.leaves(value))))
