"""Ops on complex numbers, mostly written with the rules for real ones."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from lowering.stablehlo.complex_ops import complex_only, complex_rule, promoted
from lowering.stablehlo.numerics.complex_functions import equal, exp, log, raised, reciprocal, sqrt
from lowering.stablehlo.numerics.pairs import Complex, as_complex, as_real
from lowering.stablehlo.registry import RULES, Call, Refusal, rule
from lowering.stablehlo.tensor import Tensor

# Ops that are linear in the arguments at these positions, and so treat the two parts alike.
_LINEAR = {
    (0,): """
        alias clone detach lift_fresh_copy view _unsafe_view unsqueeze squeeze squeeze.dim
        squeeze.dims permute transpose.int t expand prims::broadcast_in_dim repeat flip roll
        slice.Tensor select.int split.Tensor split_with_sizes cat index_select gather index.Tensor
        _unsafe_index.Tensor masked_select embedding unfold diagonal as_strided_copy tril triu neg
        _neg_view sum sum.dim_IntList mean mean.dim cumsum scalar_tensor reflection_pad1d
        reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    """,
    (1,): "full",
    (0, 1): """
        full_like fill.Scalar fill.Tensor copy slice_scatter select_scatter diagonal_scatter
        as_strided_scatter
    """,
    (0, 2): """
        new_full constant_pad_nd masked_fill.Scalar masked_fill.Tensor masked_scatter index_put
        _unsafe_index_put
    """,
    (0, 3): """
        scatter.src scatter.value scatter_add index_copy index_fill.int_Scalar index_fill.int_Tensor
    """,
    (1, 2): "where.self",
}
_LARGEST_EXPANDED_POWER = 8


def _on_reals(op: Call, *arguments: Any, name: str = "") -> list[Tensor]:
    """Applies a real rule, by default the op's own."""
    results = tuple(replace(result, dtype=result.dtype.to_real()) for result in op.results)
    call = replace(op, name=name or op.name, results=results)
    produced = RULES[call.name](call, *arguments)
    return [produced] if isinstance(produced, Tensor) else list(produced)


def _linear(positions: tuple[int, ...], op: Call, *arguments: Any) -> list[Complex]:
    if not op.dtype.is_complex:
        raise Refusal("it would drop the imaginary part", "take .real first")

    def split(value: Any) -> tuple[Any, Any]:
        if isinstance(value, list):
            reals, imaginaries = zip(*map(split, value), strict=True)
            return list(reals), list(imaginaries)
        if isinstance(value, Tensor):
            parts = Complex.of(op.builder, value, op.dtype.to_real())
            return parts.real, parts.imag
        return (value.real, value.imag) if isinstance(value, complex) else (value, 0)

    both = [split(x) if i in positions else (x, x) for i, x in enumerate(arguments)]
    reals, imaginaries = (_on_reals(op, *part) for part in zip(*both, strict=True))
    return [Complex(*parts) for parts in zip(reals, imaginaries, strict=True)]


for _positions, _names in _LINEAR.items():
    complex_rule(*_names.split())(functools.partial(_linear, _positions))


@complex_rule("_assert_tensor_metadata")
def assert_type(op: Call, *_: Any) -> None:
    """Types are fixed when the program is exported, so this holds already."""


@complex_rule("ones", "ones_like", "new_ones", "zeros", "zeros_like", "new_zeros", "zero")
@complex_rule("empty.memory_format", "empty_like", "empty_permuted", "empty_strided", "new_empty")
def constant(op: Call, *_: Any) -> Tensor | Complex:
    real = op.builder.full(op.shape, int("ones" in op.name), op.dtype.to_real())
    return convert(op, real) if op.dtype.is_complex else real


@complex_only("view_as_real")
def view_as_real(op: Call, z: Tensor) -> Tensor:
    return as_real(z)


@complex_only("view_as_complex")
def view_as_complex(op: Call, pairs: Tensor) -> Tensor:
    return as_complex(pairs)


@complex_only("complex")
def from_parts(op: Call, real: Tensor, imag: Tensor) -> Complex:
    return Complex(real, imag)


@complex_only("polar")
def from_polar(op: Call, magnitude: Tensor, angle: Tensor) -> Complex:
    return Complex.polar(magnitude, angle)


@complex_only("_conj", "_conj_physical")
def conjugate(op: Call, z: Tensor) -> Complex:
    return promoted(op, z)[0].conjugate()


@rule("_neg_view")
def imaginary_part_of_conjugate(op: Call, x: Tensor) -> Tensor:
    return -x


@complex_rule("_to_copy", "prims::convert_element_type")
def convert(op: Call, x: Any, *_: Any) -> Tensor | Complex:
    if op.dtype.is_complex:
        return Complex.of(op.builder, x, op.dtype.to_real())
    [z] = promoted(op, x)
    return z.real.ne(0) | z.imag.ne(0) if op.dtype == torch.bool else z.real


def _scaled(op: Call, z: Complex, factor: Any) -> Complex:
    return z if factor == 1 else z * promoted(op, factor)[0]


@complex_rule("add.Tensor", "add.Scalar")
def add(op: Call, a: Any, b: Any, alpha: Any) -> Complex:
    x, y = promoted(op, a, b)
    return x + _scaled(op, y, alpha)


@complex_rule("sub.Tensor", "sub.Scalar")
def subtract(op: Call, a: Any, b: Any, alpha: Any) -> Complex:
    x, y = promoted(op, a, b)
    return x - _scaled(op, y, alpha)


@complex_rule("rsub.Tensor", "rsub.Scalar")
def subtract_from(op: Call, a: Any, b: Any, alpha: Any) -> Any:
    return subtract(op, b, a, alpha)


@complex_rule("matmul", "mm", "bmm", "mv", "dot")
def matmul(op: Call, a: Tensor, b: Tensor) -> Complex:
    x, y = promoted(op, a, b)
    return x.product(y, lambda p, q: _on_reals(op, p, q, name="aten.matmul.default")[0])


@complex_rule("addmm", "baddbmm", "addmv")
def add_product(op: Call, addend: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Complex:
    product = _scaled(op, matmul(op, a, b), alpha)
    return product if beta == 0 else product + _scaled(op, promoted(op, addend)[0], beta)


@complex_rule("linear")
def linear(op: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Complex:
    z, w = promoted(op, x, weight)
    product = z.product(w, lambda p, q: _on_reals(op, p, q, None)[0])
    return product if bias is None else product + promoted(op, bias)[0]


@complex_rule("linalg_vector_norm")
def vector_norm(op: Call, x: Tensor, *options: Any) -> list[Tensor]:
    return _on_reals(op, promoted(op, x)[0].magnitude(), *options)


@complex_rule("pow.Tensor_Scalar")
def power(op: Call, base: Tensor, exponent: Any) -> Complex:
    z, one = promoted(op, base, 1)
    if exponent in (0.5, -0.5):
        return sqrt(z) if exponent == 0.5 else one / sqrt(z)
    if exponent not in range(-_LARGEST_EXPANDED_POWER, _LARGEST_EXPANDED_POWER + 1):
        return any_power(op, base, exponent)
    count = int(exponent.real)
    product = functools.reduce(operator.mul, [z] * abs(count) or [one])
    return product if count >= 0 else one / product


@complex_rule("pow.Tensor_Tensor", "pow.Scalar")
def any_power(op: Call, base: Any, exponent: Any) -> Complex:
    return raised(*promoted(op, base, exponent))


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": Complex.magnitude,
    "angle": Complex.angle,
    "div.Tensor div.Scalar": operator.truediv,
    "eq.Tensor eq.Scalar": equal,
    "exp": exp,
    "isinf": lambda z: abs(z.real).eq(math.inf) | abs(z.imag).eq(math.inf),
    "isnan": lambda z: ~equal(z, z),
    "log": log,
    "mul.Tensor mul.Scalar": operator.mul,
    "ne.Tensor ne.Scalar": lambda a, b: ~equal(a, b),
    "reciprocal": reciprocal,
    "rsqrt": lambda z: reciprocal(sqrt(z)),
    "sqrt": sqrt,
}


def _elementwise(function: Callable[..., Any], op: Call, *operands: Any) -> Any:
    return function(*promoted(op, *operands))


for _names, _function in _ELEMENTWISE.items():
    complex_rule(*_names.split())(functools.partial(_elementwise, _function))
