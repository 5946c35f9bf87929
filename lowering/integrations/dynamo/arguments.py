"""Passes a partition's operands, Python numbers included, to code that takes only tensors."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from lowering.integrations.dynamo import nodes

_MAX_SIZE = 2**31 - 1  # StableHLO reads a size as an i32.
_SCALINGS = (operator.add, operator.sub, operator.mul, operator.truediv)
_IN_PLACE_SCALINGS = (operator.iadd, operator.isub, operator.imul, operator.itruediv)


class Form(NamedTuple):
    """How one operand reaches compiled code, and what that code assumes of it.

    | kind     | detail                                                                   |
    | tensor   | whether it needs a gradient, is contiguous, and which sizes are 0 or 1   |
    | size     | the operand and the dimension that have this integer as their size       |
    | integer  | its sign; the magnitude is the length of an empty tensor                 |
    | float    | nothing; the value is in a tensor                                        |
    | constant | its `repr`, which tells 1 from 1.0 and 0.0 from -0.0                     |
    """

    kind: str
    detail: Any = None


class Arguments:
    """The operands are the leaves of the values that `body` reads and does not make."""

    def __init__(self, body: Sequence[fx.Node]) -> None:
        own = set(body)
        read = dict.fromkeys(source for node in body for source in node.all_input_nodes)
        self._sources = [source for source in read if source not in own]
        self._templates = [nodes.example_of(source) for source in self._sources]
        owners = [n for n in self._sources for _ in nodes.leaves(nodes.example_of(n))]
        self._examples = nodes.leaves(self._templates)
        self.weights = [i for i, node in enumerate(owners) if nodes.is_weight(node)]
        self._floats = {i for i, node in enumerate(owners) if _only_scales(node, own)}
        self._dynamic = [_dynamic_sizes(example) for example in self._examples]
        sizes = {e: (i, dim) for i, dims in enumerate(self._dynamic) for dim, e in dims.items()}
        self._sizes = {
            i: sizes[example.node.expr]
            for i, example in enumerate(self._examples)
            if isinstance(example, torch.SymInt) and example.node.expr in sizes
        }

    def gather(self, values: nodes.Values) -> list[Any]:
        return nodes.leaves([values[source] for source in self._sources])

    def scatter(self, operands: Sequence[Any]) -> nodes.Values:
        return dict(zip(self._sources, nodes.rebuild(self._templates, iter(operands)), strict=True))

    def comes_from_outside(self, index: int) -> bool:
        """Whether the operand is an input of Dynamo's graph, and not a result of an earlier op."""
        graph = self._sources[0].graph
        examples = map(nodes.example_of, graph.find_nodes(op="placeholder"))
        return any(example is self._examples[index] for example in examples)

    def forms(self, operands: Sequence[Any]) -> tuple[Form, ...]:
        return tuple(self._form(i, operands) for i in range(len(operands)))

    def dynamic_dims(self, index: int, form: Form, tensor: torch.Tensor) -> list[int]:
        """Export traces as if no dynamic size were 0 or 1, so those get code of their own."""
        dims = [0] if form.kind == "integer" else self._dynamic[index]
        return [dim for dim in dims if dim < tensor.dim() and tensor.size(dim) > 1]

    def _form(self, index: int, operands: Sequence[Any]) -> Form:
        value = operands[index]
        if isinstance(value, torch.Tensor):
            small = tuple(min(size, 2) for size in value.shape) if self._dynamic[index] else ()
            return Form("tensor", (value.requires_grad, value.is_contiguous(), small))
        if type(value) is int and isinstance(self._examples[index], torch.SymInt):
            if index in self._sizes:
                holder, dim = self._sizes[index]
                if operands[holder].shape[dim : dim + 1] == (value,):
                    return Form("size", (holder, dim))
            if 2 <= abs(value) <= _MAX_SIZE:
                return Form("integer", 1 if value > 0 else -1)
        if type(value) is float and index in self._floats:
            return Form("float")
        return Form("constant", repr(value))


def encode(forms: Sequence[Form], operands: Sequence[Any]) -> dict[int, torch.Tensor]:
    """The tensor that stands for each operand that has one."""
    tensors = {}
    for index, (form, value) in enumerate(zip(forms, operands, strict=True)):
        if form.kind == "tensor":
            tensors[index] = value
        elif form.kind == "integer":
            tensors[index] = torch.empty((abs(value), 0), dtype=torch.uint8)
        elif form.kind == "float":
            tensors[index] = torch.scalar_tensor(value, dtype=torch.float64)
    return tensors


def decode(
    forms: Sequence[Form], operands: Sequence[Any], tensors: dict[int, torch.Tensor]
) -> list[Any]:
    """The operands while tracing, from the fakes of what `encode` gave."""

    def operand(index: int, form: Form) -> Any:
        if form.kind == "size":
            return tensors[form.detail[0]].size(form.detail[1])
        if form.kind == "integer":
            return tensors[index].size(0) * form.detail
        return operands[index] if form.kind == "constant" else tensors[index]

    return [operand(index, form) for index, form in enumerate(forms)]


def _dynamic_sizes(example: Any) -> dict[int, Any]:
    if not isinstance(example, torch.Tensor) or example.is_nested:
        return {}
    sizes: Any = example.shape
    return {dim: n.node.expr for dim, n in enumerate(sizes) if isinstance(n, torch.SymInt)}


def _only_scales(source: fx.Node, body: set[fx.Node]) -> bool:
    """Whether a float may become a 0-d tensor, which promotes alike beside a larger float one."""

    def is_scaling(user: fx.Node) -> bool:
        others = [nodes.example_of(n) for n in user.all_input_nodes if n is not source]
        in_place = user.target in _IN_PLACE_SCALINGS and user.args[0] is not source
        return (user.target in _SCALINGS or in_place) and any(
            isinstance(x, torch.Tensor) and x.is_floating_point() and x.dim() for x in others
        )

    is_float = isinstance(nodes.example_of(source), torch.SymFloat)
    return is_float and all(is_scaling(user) for user in source.users if user in body)
