"""Distances between rows, as norms of their differences."""

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten


@decomposition(aten._cdist_forward.default)
def between_all_rows(a: Tensor, b: Tensor, p: float, _mode: int | None) -> Tensor:
    return _norm(a.unsqueeze(-2) - b.unsqueeze(-3), p)


@decomposition(aten._pdist_forward.default)
def between_own_rows(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return _norm(x[first] - x[second], p)


def _norm(differences: Tensor, p: float) -> Tensor:
    # Rows of no elements are 0 apart, even in a norm that has no identity.
    if differences.shape[-1] == 0:
        return differences.sum(-1)
    return torch.linalg.vector_norm(differences, p, differences.ndim - 1)
