"""Lowers an op that has a complex argument or result.

Such ops have a table of their own. One that is not in it is refused, since its real rule would
misread the pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from lowering.importer.numerics.pairs import Complex, is_complex
from lowering.importer.registry import Call, Refusal, Rule, TensorType, math_dtype, rule, rule_key
from lowering.importer.tensor import Tensor

# A rule here may return a `Complex` for a complex result.
COMPLEX_RULES: dict[str, Rule] = {}


def complex_rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        COMPLEX_RULES.update(dict.fromkeys(map(rule_key, names), function))
        return function

    return register


def complex_only(*names: str) -> Callable[[Rule], Rule]:
    """Registers the rule of ops that always have a complex argument or result."""
    return lambda function: rule(*names)(complex_rule(*names)(function))


def are_involved(call: Call, arguments: Sequence[Any]) -> bool:
    has_result = any(result.dtype.is_complex for result in call.results)
    return has_result or any(map(is_complex, pytree.tree_leaves(list(arguments))))


def are_involved_in(node: fx.Node) -> bool:
    """Such a node is no composite: whoever knows the op by name would misread the pairs."""
    fakes = pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    return any(isinstance(fake, torch.Tensor) and fake.is_complex() for fake in fakes)


def lower(call: Call, arguments: Sequence[Any]) -> list[Tensor]:
    """The op's results, with exactly the types that eager gives them."""
    if call.name not in COMPLEX_RULES:
        raise Refusal("it is not supported on complex numbers", "apply it to .real and .imag")
    if call.results and all(0 in result.shape for result in call.results):
        produced: Any = [call.builder.full(x.shape, 0, torch.float32) for x in call.results]
    else:
        produced = COMPLEX_RULES[call.name](call, *arguments)
    values = [produced] if isinstance(produced, Tensor | Complex) else list(produced or ())
    return [_typed(value, type_) for value, type_ in zip(values, call.results, strict=True)]


def _typed(value: Tensor | Complex, type_: TensorType) -> Tensor:
    if isinstance(value, Complex):
        return value.packed(type_.shape, type_.dtype)
    if value.dtype.is_complex:
        return replace(value, shape=type_.shape)
    if type_.dtype.is_complex:
        return _typed(Complex.of(value.builder, value, type_.dtype.to_real()), type_)
    return value.to(type_.dtype).assume_shape(type_.shape)


def promoted(op: Call, *operands: Any) -> list[Complex]:
    """The operands with the precision in which eager computes this op."""
    dtypes = [op.dtype, *(x.dtype for x in operands if isinstance(x, Tensor))]
    dtype = next((dtype for dtype in dtypes if dtype.is_complex), torch.complex64)
    return [Complex.of(op.builder, x, math_dtype(dtype.to_real())) for x in operands]
