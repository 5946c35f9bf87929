"""RMS norms and layer norms, found from the root that they divide by."""

from typing import Any

import torch
from torch import fx

from lowering.capture.patterns import affine, algebra, reading
from lowering.capture.patterns.affine import Function
from lowering.capture.patterns.algebra import Base, Opaque, Reduction, Sum
from lowering.capture.patterns.formulas import REDUCTIONS, Formulas, inputs_before
from lowering.capture.patterns.reading import Miss, op, shape
from lowering.capture.patterns.writing import Found, Stretch, Writer

aten = torch.ops.aten

_ROOTS = ("sqrt", "rsqrt", "std", "linalg_vector_norm")
_STEPS_FROM_SUM = 6


def is_anchor(node: fx.Node) -> bool:
    if op(node) == "pow":
        return reading.scalar(node.args[1]) in (0.5, -0.5)
    is_deviation = (
        op(node) == "getitem" and op(node.args[0]) == "std_mean" and reading.argument(node, 1) == 0
    )
    return op(node) in _ROOTS or is_deviation


def find(stretch: Stretch, anchor: fx.Node) -> Found | None:
    if not _follows_sum(anchor, _STEPS_FROM_SUM):
        return None
    found, reasons = [], []
    for x in inputs_before(anchor):
        formulas = Formulas(x)
        try:
            if (function := _norm_of(formulas, anchor)) is None:
                continue
        except Miss as miss:
            reasons.append(miss)
            continue
        if not (matches := list(affine.matches(formulas, anchor, function))):
            reasons.append(_mismatch(formulas, anchor))
            continue
        found.append((formulas, function, matches))
        # An RMS norm of a difference may be a layer norm of something earlier.
        if function.op is aten.layer_norm.default or op(x) not in ("sub", "add", "rsub"):
            break
    if not found:
        raise next(iter(reasons), Miss("its root is not that of a mean square plus a constant"))
    is_centred = found[-1][1].op is aten.layer_norm.default
    return affine.replacement(stretch, *found[-1 if is_centred else 0])


def _follows_sum(node: fx.Node, steps: int) -> bool:
    sources = node.all_input_nodes if steps and op(node) else []
    return op(node) in REDUCTIONS or any(_follows_sum(source, steps - 1) for source in sources)


def _norm_of(formulas: Formulas, anchor: fx.Node) -> Function | None:
    """The norm that would divide by this root."""
    x, formula = formulas.input, formulas.of(anchor)
    roots = [atom for atom in formula.value.atoms() if isinstance(atom, Base)] if formula else []
    means = _means_of(x**2, roots[0].inner) if len(roots) == 1 else []
    if len(means) != 1:
        return None
    # A later step may square the root again, as in `norm(x) ** 2 / n + eps`.
    spread, along = roots[0].inner, means[0].axes
    centre, squares = algebra.mean(x, along), algebra.atom(means[0])
    factor, offset = spread.factor_of(squares), spread.factor_of(algebra.number(1))
    is_centred = spread.factor_of(centre**2) != 0
    wanted = (squares - centre**2 if is_centred else squares) * (factor or 1) + offset
    if factor <= 0 or offset < 0 or not spread.is_close(wanted, 1e-9):
        raise Miss("its root is not that of a mean square or a variance, plus a constant")
    value = (x - centre if is_centred else x) * algebra.atom(roots[0], -0.5) * factor**0.5
    trailing, eps = tuple(sorted(along)), offset / factor

    def arguments(writer: Writer, weight: Any, bias: Any) -> Any:
        sizes = writer.sizes(tuple(shape(formulas.x)[axis] for axis in trailing))
        return ((sizes, weight, bias, eps, False) if is_centred else (sizes, weight, eps)), {}

    norm = aten.layer_norm.default if is_centred else aten.rms_norm.default
    return Function(norm, value, arguments, trailing, parameters=1 + is_centred)


def _means_of(inner: Sum, total: Sum) -> list[Reduction]:
    means = (atom for atom in total.atoms() if isinstance(atom, Reduction))
    return [mean for mean in means if mean.function == "mean" and mean.inner == inner]


def _mismatch(formulas: Formulas, anchor: fx.Node) -> Miss:
    for _, formula in formulas.after(anchor):
        powers = [item for term in formula.value.terms for item in term]
        for base in (atom for atom, power in powers if isinstance(atom, Base) and power < 0):
            if any(isinstance(atom, Base) for atom in base.inner.atoms()):
                return Miss("it adds a constant after it takes the root")
            try:
                if formula.value.factor_of(formulas.input * algebra.atom(base, -0.5)):
                    return Miss("it is scaled or centred otherwise, as with an unbiased variance")
            except Opaque:
                continue
    return Miss("the root does not divide the tensor that it was taken of, along the same axes")
