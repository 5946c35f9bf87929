"""Eigenvalues, singular values, and functions of a whole matrix."""

import math
from typing import Any

import torch

from lowering.stablehlo import control, hlo
from lowering.stablehlo.complex_ops import complex_only
from lowering.stablehlo.numerics import jacobi, matrices
from lowering.stablehlo.numerics.matrices import COLUMNS, ROWS, shaped, stack, transposed
from lowering.stablehlo.registry import Call, Refusal, rule
from lowering.stablehlo.tensor import Tensor, elementwise, where

# With a norm of at most 1, the terms after these are below float64's precision.
_TAYLOR_TERMS = 18


@rule("_linalg_eigh")
def eigen_symmetric(op: Call, a: Tensor, triangle: str, with_vectors: bool) -> list[Tensor]:
    a = matrices.mirrored(transposed(stack(a), triangle.upper() == "U"))
    values, *vectors = jacobi.eigen(op, a, with_vectors=with_vectors and op.results[1].is_used)
    return shaped(op, values, transposed(vectors[0]) if vectors else None)


@complex_only("linalg_eig")
def eigen_general(op: Call, *_: Any) -> None:
    raise Refusal(
        "the order of its eigenvalues is a by-product of LAPACK's iteration",
        "use torch.linalg.eigh if the matrix is symmetric, or compute it outside the model",
    )


def _is_tall(a: Tensor) -> bool:
    """Rotating the rows of the shorter side is cheaper, but either side gives the result."""
    return a.builder.facts.holds(a.shape[ROWS] > a.shape[COLUMNS])


@rule("_linalg_svd")
def svd(op: Call, a: Tensor, _full: bool, with_vectors: bool, *_: Any) -> list[Tensor]:
    a = stack(a)
    u, vh = op.results[::2]
    is_tall, with_vectors = _is_tall(a), with_vectors and (u.is_used or vh.is_used)
    values, *vectors = jacobi.singular(op, transposed(a, is_tall), with_vectors=with_vectors)
    values = hlo.narrow(values, ROWS, 0, matrices.shorter_side(a))
    if not vectors:
        return shaped(op, None, values, None)
    counts = (vh.shape[-2], u.shape[-1]) if is_tall else (u.shape[-1], vh.shape[-2])
    left = hlo.narrow(vectors[0], ROWS, 0, counts[0])
    right = jacobi.completed(hlo.narrow(vectors[1], ROWS, 0, values.shape[ROWS]), counts[1])
    left, right = (right, left) if is_tall else (left, right)
    return shaped(op, transposed(left), values, right)


@rule("linalg_pinv.atol_rtol_tensor")
def pseudoinverse(
    op: Call, x: Tensor, atol: Tensor | None, rtol: Tensor | None, hermitian: bool
) -> list[Tensor]:
    a = stack(x, op.shape[:-2])
    is_tall = _is_tall(a)
    a = matrices.mirrored(a) if hermitian else transposed(a, is_tall)
    values, left, right = jacobi.singular(op, a, with_vectors=True)

    def for_each_matrix(number: Any) -> Tensor:
        number = op.builder.tensor(number, a.dtype)
        return stack(number.reshape((*number.shape, 1, 1)), op.shape[:-2])

    absolute = for_each_matrix(0 if atol is None else atol)
    if rtol is None:
        longer_side = for_each_matrix(op.builder.facts.maximum(*x.shape[-2:]))
        rtol = where(absolute > 0, 0, longer_side * torch.finfo(op.dtype).eps)
    else:
        rtol = for_each_matrix(rtol)
    limit = absolute.maximum(rtol * matrices.fold("maximum", values, ROWS))
    inverse = matrices.product(transposed(right), where(values > limit, left / values, 0))
    return shaped(op, transposed(inverse, is_tall))


@rule("linalg_matrix_exp")
def exponential(op: Call, a: Tensor) -> list[Tensor]:
    """Halves the matrix until its series converges fast, then squares the sum as often."""
    if a.dtype.itemsize < 4:
        raise Refusal(
            "eager's own result in half precision is not the exponential",
            "convert the matrix with .float() first",
        )
    a = stack(a)
    norm = matrices.fold("maximum", matrices.fold("add", abs(a), ROWS), COLUMNS)
    is_finite = norm < math.inf
    halvings = (where(is_finite, norm, 1).maximum(1).apply("log") / math.log(2)).apply("ceil")
    small, one = a * elementwise("power", 0.5, halvings), matrices.identity(a, *a.shape[1:])

    def add_term(step: Tensor, total: Tensor) -> list[Tensor]:
        return [one + matrices.product(small, total) / (_TAYLOR_TERMS - step).to(a.dtype)]

    def square(step: Tensor, power: Tensor) -> list[Tensor]:
        return [where(step.to(a.dtype) < halvings, matrices.product(power, power), power)]

    most = hlo.reduce("maximum", halvings.to(torch.int64), range(3))
    [power] = control.for_loop(most, control.for_loop(_TAYLOR_TERMS, [one], add_term), square)
    is_number = op.builder.tensor(a.shape[ROWS], torch.int64).eq(1)
    return shaped(op, where(is_number, a.apply("exponential"), where(is_finite, power, math.nan)))
