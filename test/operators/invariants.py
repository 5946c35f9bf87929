"""Operators with several right answers, and what all of those answers share.

Each function takes the operator's results and then its own arguments.
"""

import torch


def _chosen(results, x, dim):
    """Which of several equal elements an index names is unspecified, but none comes twice."""
    values, indices = results
    if not x.ndim:
        return values, indices
    if indices.ndim < x.ndim:
        indices = indices.unsqueeze(dim)
    return values, x.gather(dim, indices), indices.sort(dim).values.diff(dim=dim).ne(0)


def _topk(results, x, k, dim=-1, largest=True, sorted=True):
    return _chosen(results, x, dim)


def _kthvalue(results, x, k, dim=-1, keepdim=False):
    return _chosen(results, x, dim)


def _median(results, x, dim=None, keepdim=False):
    return results if isinstance(results, torch.Tensor) else _chosen(results, x, dim)


def _mode(results, x, dim=-1, keepdim=False):
    return _chosen(results, x, dim)


INVARIANTS = {
    "kthvalue": _kthvalue,
    "median": _median,
    "mode": _mode,
    "nanmedian": _median,
    "topk": _topk,
}
