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

from lowering.stablehlo.numerics.pairs import Complex, as_complex, as_real, is_complex
from lowering.stablehlo.registry import (
    RULES,
    Call,
    Refusal,
    Rule,
    Subgraph,
    TensorType,
    math_dtype,
    rule,
    rule_key,
)
from lowering.stablehlo.tensor import Tensor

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


def lower(call: Call, *arguments: Any, **keywords: Any) -> list[Tensor]:
    """The op's results. Those that are complex in eager have its dtype."""
    if call.enclose is not None:
        return _carry_pairs(call, arguments, keywords)
    if call.name not in COMPLEX_RULES:
        raise Refusal("it is not supported on complex numbers", "apply it to .real and .imag")
    produced = COMPLEX_RULES[call.name](call, *arguments)
    values = [produced] if isinstance(produced, Tensor | Complex) else list(produced or ())
    return [
        value.packed(type_.dtype) if isinstance(value, Complex) else value
        for value, type_ in zip(values, call.results, strict=True)
    ]


def _carry_pairs(call: Call, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Tensor]:
    """A branch or a loop only moves its values, so its rule can take them for real."""
    call_on_pairs = replace(call, results=tuple(map(_as_pairs, call.results)))
    results = RULES[call.name](call_on_pairs, *pytree.tree_map(_as_pairs, arguments), **keywords)
    return [
        as_complex(x) if type_.dtype.is_complex else x
        for x, type_ in zip(results, call.results, strict=True)
    ]


def _as_pairs(x: Any) -> Any:
    if isinstance(x, Subgraph):
        results = tuple(map(_as_pairs, x.results))
        return Subgraph(lambda operands: list(map(_as_pairs, x.write(operands))), results)
    if isinstance(x, TensorType) and x.dtype.is_complex:
        return replace(x, shape=(*x.shape, 2), dtype=x.dtype.to_real())
    return as_real(x) if isinstance(x, Tensor) and x.dtype.is_complex else x


def promoted(op: Call, *operands: Any) -> list[Complex]:
    """The operands with the precision in which eager computes this op."""
    dtypes = [op.dtype, *(x.dtype for x in operands if isinstance(x, Tensor))]
    dtype = next((dtype for dtype in dtypes if dtype.is_complex), torch.complex64)
    return [Complex.of(op.builder, x, math_dtype(dtype.to_real())) for x in operands]
