"""Distances between rows, as norms of their differences."""

import math

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten


@decomposition(aten._cdist_forward.default)
def between_all_rows(a: Tensor, b: Tensor, p: float, _mode: int | None) -> Tensor:
    return _norm(a.unsqueeze(-2) - b.unsqueeze(-3), p)


@decomposition(aten._pdist_forward.default)
def between_own_rows(x: Tensor, p: float = 2) -> Tensor:
    rows = x.shape[0]
    if isinstance(rows, int):
        first, second = torch.triu_indices(rows, rows, 1)
    else:
        is_pair = torch.arange(rows).unsqueeze(1) < torch.arange(rows)
        first, second = torch.nonzero_static(is_pair, size=rows * (rows - 1) // 2).unbind(1)
    return _norm(x[first] - x[second], p)


def _norm(differences: Tensor, p: float) -> Tensor:
    # Rows of no elements are 0 apart, even in a norm that has no identity.
    if p == math.inf and not statically_known_true(differences.shape[-1] > 0):
        differences = torch.nn.functional.pad(differences, (0, 1))
    return torch.linalg.vector_norm(differences, p, differences.ndim - 1)
