"""Products, norms and ranks of matrices of dynamic size."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import for_dynamic_sizes, shapes_for_dynamic_sizes

aten = torch.ops.aten


@for_dynamic_sizes(aten.kron.default)
def kron(a: Tensor, b: Tensor) -> Tensor:
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + tuple(x.shape) for x in (a, b))
    a = a.reshape([n for size in outer for n in (size, 1)])
    b = b.reshape([n for size in inner for n in (1, size)])
    return (a * b).reshape([m * n for m, n in zip(outer, inner, strict=True)])


@for_dynamic_sizes(aten.linalg_multi_dot.default, aten.chain_matmul.default)
def chain(factors: Sequence[Tensor]) -> Any:
    """The cheapest order depends on the sizes. From a vector's end is never a bad one."""
    ranks = [x.ndim for x in factors]
    if len(ranks) < 2 or not {*ranks} <= {1, 2} or 1 in ranks[1:-1]:
        return NotImplemented
    if ranks[-1] == 1:
        return functools.reduce(lambda product, x: x @ product, reversed(factors))
    return functools.reduce(torch.matmul, factors)


@for_dynamic_sizes(aten.linalg_matrix_norm.default)
def matrix_norm(
    a: Tensor, order: float, dim: Sequence[int] = (-2, -1), keepdim: bool = False, **how: Any
) -> Any:
    axes = [axis % max(a.ndim, 1) for axis in dim]
    if len(axes) != 2 or len({*axes}) != 2 or abs(order) not in (1, 2, math.inf):
        return NotImplemented
    plane = a.to(how.get("dtype") or a.dtype).movedim(list(dim), (-2, -1))
    if abs(order) == 2:
        values = torch.linalg.svdvals(plane)
    else:
        values = torch.linalg.vector_norm(plane, 1, -2 if abs(order) == 1 else -1)
    norm = _largest(values) if order > 0 else values.amin(-1)
    return norm.unsqueeze(min(axes)).unsqueeze(max(axes)) if keepdim else norm


def _largest(magnitudes: Tensor) -> Tensor:
    """0 if there are none."""
    return torch.constant_pad_nd(magnitudes, (0, 1)).amax(-1)


@for_dynamic_sizes(aten.linalg_cond.default)
def condition_number(a: Tensor, order: float | None = None) -> Any:
    if a.ndim < 2 or order not in (None, 2):
        return NotImplemented
    values = torch.linalg.svdvals(a)
    return _largest(values) / torch.constant_pad_nd(values, (0, 1), math.inf).amin(-1)


@for_dynamic_sizes(
    aten.linalg_matrix_rank.atol_rtol_float, aten.linalg_matrix_rank.atol_rtol_tensor
)
def rank(a: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Any:
    if a.ndim < 2:
        return NotImplemented
    values = torch.linalg.eigvalsh(a).abs() if hermitian else torch.linalg.svdvals(a)
    if not isinstance(atol, Tensor):
        atol = values.new_full((), atol or 0, dtype=torch.float64)
    if rtol is None:
        longer_side = values.new_full((), torch.sym_max(*a.shape[-2:]))
        rtol = torch.where(atol > 0, 0, longer_side * torch.finfo(values.dtype).eps)
    limit = torch.maximum(atol.unsqueeze(-1), (rtol * _largest(values)).unsqueeze(-1))
    return (values > limit).sum(-1)


@for_dynamic_sizes(aten.vander.default)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        return NotImplemented
    is_first = torch.arange(x.shape[0] if N is None else N) == 0
    powers = torch.where(is_first, 1, x.unsqueeze(1)).cumprod(1)
    return powers if increasing else powers.flip(1)


@shapes_for_dynamic_sizes(aten.geqrf.default)
def reflections(a: Tensor) -> Any:
    if a.ndim < 2:
        return NotImplemented
    *batch, rows, columns = a.shape
    return a.new_empty(*batch, columns, rows).mT, a.new_empty(*batch, torch.sym_min(rows, columns))


@for_dynamic_sizes(aten.linalg_pinv.atol_rtol_float)
def pseudoinverse(a: Tensor, *, atol: Any = None, rtol: Any = None, **how: Any) -> Tensor:
    """PyTorch would ask which side is longer, for the default tolerance."""
    atol, rtol = (
        x if x is None else torch.scalar_tensor(x, dtype=torch.float64) for x in (atol, rtol)
    )
    return aten.linalg_pinv.atol_rtol_tensor(a, atol=atol, rtol=rtol, **how)


@shapes_for_dynamic_sizes(aten.linalg_pinv.atol_rtol_tensor)
def inverted_shape(a: Tensor, *, atol: Any = None, rtol: Any = None, **_: Any) -> Any:
    if a.ndim < 2 or a.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    batch = torch.broadcast_shapes(a.shape[:-2], *(x.shape for x in (atol, rtol) if x is not None))
    return a.new_empty(*batch, a.shape[-1], a.shape[-2])


@shapes_for_dynamic_sizes(aten.linalg_vector_norm.default)
def norm_shape(
    x: Tensor, order: Any = 2, dim: Any = None, keepdim: bool = False, **how: Any
) -> Any:
    """For an order with no identity, PyTorch would let no dimension be empty."""
    if 0 <= order < math.inf or not x.is_floating_point():
        return NotImplemented
    return x.sum(dim, keepdim, dtype=how.get("dtype"))
