"""GELU, SiLU and softmax, found from the transcendental function in them."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from lowering.capture.patterns import affine, algebra
from lowering.capture.patterns.affine import Function
from lowering.capture.patterns.algebra import Call, Opaque, Reduction, Sum
from lowering.capture.patterns.formulas import Formula, Formulas, inputs_before
from lowering.capture.patterns.reading import Miss, op, shape
from lowering.capture.patterns.writing import Found, Stretch

aten = torch.ops.aten

_CUBIC = 0.044715
_STEPS_TO_GATE = 4  # From the `exp` in `1 / (1 + exp(-x))`.


def is_anchor(node: fx.Node) -> bool:
    return op(node) in ("erf", "erfc", "tanh", "sigmoid", "exp")


def find(stretch: Stretch, anchor: fx.Node) -> Found | None:
    reason = None
    for x in inputs_before(anchor):
        formulas = Formulas(x, opens_factors=True)
        formula = formulas.of(anchor)
        if formula is None or any(isinstance(a, algebra.Other) for a in formula.value.atoms()):
            continue
        for gate, seen in _gates(formulas, anchor):
            function = _gated(formulas.input, gate, affine.tolerance(formulas, seen))
            if function and (matches := list(affine.matches(formulas, anchor, function))):
                return affine.replacement(stretch, formulas, function, matches)
            reason = reason or _mismatch(formulas, anchor, gate, function)
        function = _softmax(formulas, formula) if op(anchor) == "exp" else None
        if function and (matches := list(affine.matches(formulas, anchor, function))):
            return affine.replacement(stretch, formulas, function, matches)
    if reason:
        raise Miss(reason)
    return None


def _gates(formulas: Formulas, anchor: fx.Node) -> Iterator[tuple[Call, Formula]]:
    """The first `erf` or `tanh` that the anchor comes to."""
    for _, (_, formula) in zip(range(_STEPS_TO_GATE), formulas.after(anchor), strict=False):
        for atom in formula.value.atoms():
            if isinstance(atom, Call) and atom.function in ("erf", "tanh"):
                yield atom, formula
                return


def _gated(x: Sum, gate: Call, tolerance: float) -> Function | None:
    """All three are `x * (1 + gate) / 2`."""
    value = x * (algebra.atom(gate) + 1) * 0.5
    forms: list[tuple[str, Sum, Any, dict[str, Any]]] = [
        ("erf", x * math.sqrt(0.5), aten.gelu.default, {"approximate": "none"}),
        (
            "tanh",
            (x + x**3 * _CUBIC) * math.sqrt(2 / math.pi),
            aten.gelu.default,
            {"approximate": "tanh"},
        ),
        ("tanh", x * 0.5, aten.silu.default, {}),
    ]
    for name, inner, target, settings in forms:
        if gate.function == name and gate.inner.is_close(inner, tolerance):
            return Function(target, value, lambda *_, settings=settings: ((), settings))
    return None


def _mismatch(
    formulas: Formulas, anchor: fx.Node, gate: Call, function: Function | None
) -> str | None:
    """Only a tensor that is multiplied by a gate of itself looks like an activation."""
    (x,) = formulas.input.atoms()
    terms = (dict(term) for _, formula in formulas.after(anchor) for term in formula.value.terms)
    if gate.inner.atoms() != {x} or not any(x in term and gate in term for term in terms):
        return None
    if function is not None:
        return "its result is scaled or shifted otherwise"
    is_sigmoid = op(anchor) in ("sigmoid", "exp")
    terms_in_order = sorted((dict(m).get(x, 0), c) for m, c in gate.inner.terms.items())
    spelt = " + ".join(
        f"{factor * (1 + is_sigmoid):.7g}{' * x' * (power != 0)}{f'^{power:g}' * (power > 1)}"
        for power, factor in terms_in_order
    )
    return f"its gate is {'sigmoid' if is_sigmoid else gate.function}({spelt}), another function"


def _softmax(formulas: Formulas, exponential: Formula) -> Function | None:
    """Without its shift, a softmax overflows and underflows where the op does not."""
    x, (grown, *others) = formulas.input, exponential.value.atoms()
    peaks = [] if others else [a for a in grown.inner.atoms() if isinstance(a, Reduction)]
    if len(peaks) != 1 or len(peaks[0].axes) != 1:
        return None
    (axis,) = along = peaks[0].axes
    try:
        weights = algebra.call("exp", x - algebra.atom(Reduction("max", x, along)))
        total = algebra.mean(weights, along) * algebra.extent(shape(formulas.x)[axis])
    except Opaque:
        return None
    arguments: Any = (axis,), {}
    return Function(
        aten.softmax.int, weights * total**-1, lambda *_: arguments, has_stepwise_version=False
    )
