"""Factorizations of matrices, and the solvers and determinants that rest on them."""

from typing import Any

import sympy

from lowering.stablehlo import hlo
from lowering.stablehlo.numerics import elimination, householder, indefinite, matrices
from lowering.stablehlo.numerics.matrices import COLUMNS, ROWS, shaped, stack, transposed
from lowering.stablehlo.registry import Call, Refusal, rule
from lowering.stablehlo.tensor import Tensor, broadcast_shape, where

_SINGULAR = "the matrix is singular"


def _operands(op: Call, *tensors: Tensor) -> list[Tensor]:
    return [stack(x, op.shape[:-2]) for x in tensors]


def _identity_like(a: Tensor) -> Tensor:
    return matrices.identity(a, a.shape[ROWS], a.shape[ROWS])


@rule("linalg_solve_triangular")
def solve_triangular(
    op: Call, a: Tensor, b: Tensor, upper: bool, left: bool, unit: bool
) -> list[Tensor]:
    a, b = (transposed(x, not left) for x in _operands(op, a, b))
    x = elimination.solve_triangular(a, b, upper=upper == left, unit=unit)
    return shaped(op, transposed(x, not left))


@rule("triangular_solve")
def solve_triangular_and_copy(
    op: Call, b: Tensor, a: Tensor, upper: bool, transpose: bool, unit: bool
) -> list[Tensor]:
    a, b = _operands(op, a, b)
    x = elimination.solve_triangular(
        transposed(a, transpose), b, upper=upper != transpose, unit=unit
    )
    return shaped(op, x, a)


@rule("linalg_cholesky_ex", "cholesky")
def cholesky(op: Call, a: Tensor, upper: bool, check_errors: bool = True) -> list[Tensor]:
    factor, info = elimination.cholesky(transposed(stack(a), upper))
    if check_errors:
        op.check(info.eq(0), "the matrix is not positive-definite")
    return shaped(op, *[transposed(factor, upper), info][: len(op.results)])


def _solve_cholesky(lower: Tensor, b: Tensor) -> Tensor:
    halfway = elimination.solve_triangular(lower, b, upper=False)
    return elimination.solve_triangular(transposed(lower), halfway, upper=True)


@rule("cholesky_solve")
def solve_cholesky(op: Call, b: Tensor, factor: Tensor, upper: bool) -> list[Tensor]:
    factor, b = _operands(op, factor, b)
    return shaped(op, _solve_cholesky(transposed(factor, upper), b))


@rule("cholesky_inverse")
def invert_cholesky(op: Call, factor: Tensor, upper: bool) -> list[Tensor]:
    lower = transposed(stack(factor), upper)
    op.check(matrices.diagonal(lower).ne(0), _SINGULAR)
    return shaped(op, matrices.mirrored(_solve_cholesky(lower, _identity_like(lower))))


def _factor_lu(op: Call, a: Tensor, check_errors: bool = False) -> list[Tensor]:
    """The factors, the pivots and `info`."""
    factors, pivots = elimination.lu(stack(a))
    info = elimination.first_zero_pivot(factors)
    if check_errors:
        op.check(info.eq(0), _SINGULAR)
    return [factors, pivots, info]


def _require_pivoting(pivot: bool) -> None:
    if not pivot:
        raise Refusal("eager has no LU without pivoting on the CPU", "pass pivot=True")


@rule("linalg_lu_factor_ex")
def factor_lu(op: Call, a: Tensor, pivot: bool, check_errors: bool) -> list[Tensor]:
    _require_pivoting(pivot)
    return shaped(op, *_factor_lu(op, a, check_errors))


def _check_pivots(op: Call, pivots: Tensor, factors: Tensor) -> None:
    is_row = (pivots >= 1) & (pivots <= factors.shape[ROWS])
    op.check(is_row, "each pivot must name a row of the matrix, counting from 1")


def _permutation(factors: Tensor, pivots: Tensor) -> Tensor:
    order = elimination.row_order(pivots, factors.shape[ROWS])
    return transposed(matrices.take_rows(_identity_like(factors), order))


def _triangles(factors: Tensor) -> list[Tensor]:
    (_, m, n), k = factors.shape, matrices.shorter_side(factors)
    i, j = matrices.coordinates(factors)
    lower = where(i > j, factors, i.eq(j).to(factors.dtype))
    return [matrices.corner(lower, m, k), matrices.corner(matrices.upper_triangle(factors), k, n)]


@rule("linalg_lu")
def lu(op: Call, a: Tensor, pivot: bool) -> list[Tensor]:
    _require_pivoting(pivot)
    factors, pivots = elimination.lu(stack(a))
    return shaped(op, _permutation(factors, pivots), *_triangles(factors))


@rule("lu_unpack")
def unpack_lu(op: Call, factors: Tensor, pivots: Tensor, _: bool, permutes: bool) -> list[Tensor]:
    factors, permutation = stack(factors), None
    if permutes:
        pivots = matrices.stack_columns(pivots)
        _check_pivots(op, pivots, factors)
        permutation = _permutation(factors, pivots)
    return shaped(op, permutation, *_triangles(factors))


@rule("linalg_lu_solve")
def solve_lu(
    op: Call, factors: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool
) -> list[Tensor]:
    factors, b = _operands(op, factors, b)
    pivots = matrices.stack_columns(pivots, op.shape[:-2])
    _check_pivots(op, pivots, factors)
    x = elimination.solve_lu(factors, pivots, transposed(b, not left), transpose=adjoint == left)
    return shaped(op, transposed(x, not left))


@rule("_linalg_solve_ex")
def solve(op: Call, a: Tensor, b: Tensor, left: bool, check_errors: bool) -> list[Tensor]:
    factors, pivots, info = _factor_lu(op, a, check_errors)
    # Only a vector gives a result with fewer axes than the matrix has.
    if len(op.shape) < a.rank:
        b = b.reshape((*b.shape, 1))
    batch = broadcast_shape([a.shape[:-2], b.shape[:-2]])
    lu, swaps = (stack(x.reshape((*a.shape[:-2], *x.shape[1:])), batch) for x in (factors, pivots))
    x = elimination.solve_lu(lu, swaps, transposed(stack(b, batch), not left), transpose=not left)
    return shaped(op, transposed(x, not left), factors, pivots, info)


@rule("linalg_inv_ex")
def invert(op: Call, a: Tensor, check_errors: bool) -> list[Tensor]:
    factors, pivots, info = _factor_lu(op, a, check_errors)
    return shaped(op, elimination.solve_lu(factors, pivots, _identity_like(factors)), info)


def _determinant_terms(factors: Tensor, pivots: Tensor) -> Tensor:
    i, _ = matrices.coordinates(pivots)
    terms = matrices.diagonal(factors)
    return where(pivots.eq(i + 1), terms, -terms)


@rule("_linalg_det")
def determinant(op: Call, a: Tensor) -> list[Tensor]:
    factored = elimination.lu(stack(a))
    return shaped(op, hlo.reduce("multiply", _determinant_terms(*factored), [ROWS]), *factored)


@rule("_linalg_slogdet")
def log_determinant(op: Call, a: Tensor) -> list[Tensor]:
    factored = elimination.lu(stack(a))
    terms = _determinant_terms(*factored)
    signs = (terms > 0).to(terms.dtype) - (terms < 0).to(terms.dtype)
    size = hlo.reduce("add", abs(terms).apply("log"), [ROWS])
    return shaped(op, hlo.reduce("multiply", signs, [ROWS]), size, *factored)


@rule("linalg_ldl_factor_ex")
def factor_ldl(op: Call, a: Tensor, _hermitian: bool, check_errors: bool) -> list[Tensor]:
    factors, pivots, info = indefinite.ldl(stack(a))
    if check_errors:
        op.check(info.eq(0), _SINGULAR)
    return shaped(op, factors, pivots, info)


@rule("linalg_ldl_solve")
def solve_ldl(op: Call, factors: Tensor, pivots: Tensor, b: Tensor, *_: Any) -> list[Tensor]:
    factors, b = _operands(op, factors, b)
    pivots = matrices.stack_columns(pivots, op.shape[:-2])
    _check_pivots(op, abs(pivots), factors)
    op.check(abs(pivots) > matrices.coordinates(pivots)[0], "a pivot must not name an earlier row")
    return shaped(op, indefinite.solve_ldl(factors, pivots, b))


@rule("geqrf")
def factor_qr(op: Call, a: Tensor) -> list[Tensor]:
    return shaped(op, *householder.factor(stack(a)))


@rule("linalg_qr")
def qr(op: Call, a: Tensor, mode: str) -> list[Tensor]:
    packed, weights = householder.factor(stack(a))
    rows, columns = op.results[1].shape[-2:]
    q = None if mode == "r" else householder.columns(packed, weights, rows)
    return shaped(op, q, matrices.corner(matrices.upper_triangle(packed), rows, columns))


@rule("linalg_householder_product")
def form_q(op: Call, packed: Tensor, weights: Tensor) -> list[Tensor]:
    packed, weights = stack(packed), matrices.stack_columns(weights)
    return shaped(op, householder.columns(packed, weights, packed.shape[COLUMNS]))


@rule("ormqr")
def apply_q(
    op: Call, packed: Tensor, weights: Tensor, b: Tensor, left: bool, transpose: bool
) -> list[Tensor]:
    packed, weights, b = stack(packed), matrices.stack_columns(weights), stack(b)
    is_whole = sympy.Eq(weights.shape[ROWS], matrices.shorter_side(packed))
    op.require(is_whole, "tau must have a number for each reflection")
    x = householder.multiply(packed, weights, transposed(b, not left), transpose=transpose == left)
    return shaped(op, transposed(x, not left))
