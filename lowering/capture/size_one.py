"""Decides for which dynamic sizes the exported graph also serves size 1.

Export traces as if no dynamic size were 1 and records nothing when the model asks, so the only
way to learn of `if x.shape[0] == 1` is to run the model at that size.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from lowering.capture import examples
from lowering.capture.constraints import Ranges, dynamic_sizes, linear_form
from lowering.capture.trace import Traced
from lowering.capture.writes import rehearse


def widen(traced: Traced, fakes: Sequence[Any], ranges: Ranges, dynamic_shapes: Any) -> Ranges:
    """Lowers export's own bound of 2 to 1, and keeps a bound of 2 that the user asked for."""
    if traced.module is None:
        # Only here are the two alike; a user who bounds a size mostly bounds both ends.
        asked = {symbol for symbol, (_, high) in ranges.items() if high is not None}
    else:
        asked = set(_bounded_by_user(traced, fakes, dynamic_shapes))
    return {
        symbol: (1 if low == 2 and symbol not in asked else low, high)
        for symbol, (low, high) in ranges.items()
    }


def narrow(
    traced: Traced,
    fakes: Sequence[Any],
    ranges: Ranges,
    conditions: Sequence[Any],
    with_bodies: ExportedProgram | None,
) -> Ranges:
    """Raises a bound of 1 to 2 where the model and its graph disagree at that size.

    `with_bodies` is the graph with its custom ops traced, if it has any: they may ask too.
    """
    candidates = [symbol for symbol, (low, _) in ranges.items() if low == 1]
    if candidates and with_bodies is not None:
        if traced.example is None:
            return {symbol: (max(low, 2), high) for symbol, (low, high) in ranges.items()}
        model = traced.module
        if model is None:
            model = traced.program.module(check_guards=False)
            model.validate_inputs = False  # type: ignore[assignment]
        traced = Traced(with_bodies, model, traced.example)
    if traced.module is None or not candidates:
        return ranges
    hints = next(f for f in fakes if dynamic_sizes(f)).fake_mode.shape_env.backed_var_to_val

    def serves_one(symbol: sympy.Symbol) -> bool:
        # Eager does not check every size that must agree, and would read out of bounds.
        verdict = _agrees(traced, fakes, _equal_to(symbol, conditions))
        if verdict is None:
            # It may be tied by indexing to a size that export left free: a mask's to its input's.
            alike = {other for other in candidates if hints[other] == hints[symbol]}
            verdict = _agrees(traced, fakes, alike)
        return bool(verdict)

    excluded = {symbol for symbol in candidates if not serves_one(symbol)}
    rest = set(candidates) - excluded
    if len(rest) > 1 and not _agrees(traced, fakes, rest):
        excluded |= rest
    return {s: (2 if s in excluded else low, high) for s, (low, high) in ranges.items()}


def _equal_to(symbol: sympy.Symbol, conditions: Sequence[Any]) -> set[sympy.Symbol]:
    pairs = [
        set(condition.args)
        for condition in conditions
        if isinstance(condition, sympy.Eq) and all(side.is_Symbol for side in condition.args)
    ]
    equal = {symbol}
    for _ in pairs:
        equal = equal.union(*(pair for pair in pairs if pair & equal))
    return equal


def _bounded_by_user(
    traced: Traced, fakes: Sequence[Any], dynamic_shapes: Any
) -> Iterator[sympy.Symbol]:
    assert traced.module is not None and traced.example is not None
    for request in examples.requests(traced.module, traced.example, dynamic_shapes):
        expr = dynamic_sizes(fakes[request.leaf]).get(request.axis)
        form = None if expr is None else linear_form(expr)
        minimum = getattr(request.dim, "min", None)
        if form is not None and minimum is not None and minimum > form[1] + form[2]:
            yield form[0]


def _agrees(traced: Traced, fakes: Sequence[Any], ones: set[sympy.Symbol]) -> bool | None:
    """Whether model and graph agree with these sizes at 1. None if the model itself fails."""
    assert traced.module is not None and traced.example is not None
    leaves, structure = pytree.tree_flatten(traced.example)
    generator = torch.Generator().manual_seed(0)
    small = [_shrink(x, fake, ones, generator) for x, fake in zip(leaves, fakes, strict=True)]
    verdict = _agrees_on(traced, structure.unflatten(small))
    # The example's indices and counts may be too large for the smaller tensors.
    for limit in (1, 0) if any(map(_holds_integers, small)) else ():
        if verdict is None:
            clamped = [x.clamp(0, limit) if _holds_integers(x) else x for x in small]
            verdict = _agrees_on(traced, structure.unflatten(clamped))
    return verdict


def _holds_integers(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.int32, torch.int64)


def _agrees_on(traced: Traced, example: Any) -> bool | None:
    model, program = traced.module, traced.program
    assert model is not None

    def run_graph(*call: Any) -> Any:
        return program.graph_module(*program._graph_module_flat_inputs(*call))

    expected = None
    try:
        expected = rehearse(traced, lambda args, kwargs: model(*args, **kwargs), example)
        actual = rehearse(traced, run_graph, example)
        for got, wanted in zip(actual, expected, strict=True):
            if isinstance(wanted, torch.Tensor):
                _assert_close(got, wanted)
            elif got != wanted:
                return False
    except Exception:  # The user's code may raise anything at a size that it does not support.
        return None if expected is None else False
    return True


def _assert_close(got: torch.Tensor, wanted: torch.Tensor) -> None:
    # Eager may take a fused path that rounds differently from the graph.
    slack = 0.0
    if wanted.is_floating_point() and wanted.numel():
        largest = float(wanted.nan_to_num(0, 0, 0).abs().max())
        slack = largest * max(1e-5, torch.finfo(wanted.dtype).eps)
    torch.testing.assert_close(got, wanted, rtol=0, atol=slack, equal_nan=True)


def _shrink(value: Any, fake: Any, ones: set[sympy.Symbol], generator: torch.Generator) -> Any:
    for dim, expr in dynamic_sizes(fake).items():
        hints = fake.fake_mode.shape_env.backed_var_to_val
        size = expr.subs({s: 1 if s in ones else hints[s] for s in expr.free_symbols})
        value = value.narrow(dim, 0, min(max(int(size), 0), value.shape[dim]))
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().contiguous()
    # An example of all zeros or all ones could make two different branches agree.
    if value.is_floating_point() and value.numel() and bool((value == value.flatten()[0]).all()):
        return value + torch.rand(value.shape, generator=generator).to(value)
    return value
