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


def _sort(results, x, dim=-1, descending=False, stable=False):
    return results if stable else _chosen(results, x, dim)


def _argsort(results, x, dim=-1, descending=False, stable=False):
    return results if stable else _chosen((None, results), x, dim)


def _topk(results, x, k, dim=-1, largest=True, sorted=True):
    return _chosen(results, x, dim)


def _kthvalue(results, x, k, dim=-1, keepdim=False):
    return _chosen(results, x, dim)


def _median(results, x, dim=None, keepdim=False):
    return results if isinstance(results, torch.Tensor) else _chosen(results, x, dim)


def _mode(results, x, dim=-1, keepdim=False):
    return _chosen(results, x, dim)


def _inner_products(columns):
    return columns.mT @ columns


def _eigh(results, a, UPLO="L"):
    """An eigenvector may point either way, and those of equal values may be mixed."""
    values, vectors = results
    return values, _inner_products(vectors), vectors * values.unsqueeze(-2) @ vectors.mT


def _linalg_svd(results, a, full_matrices=True):
    u, values, vh = results
    count = values.shape[-1]
    product = u[..., :count] * values.unsqueeze(-2) @ vh[..., :count, :]
    return values, _inner_products(u), _inner_products(vh.mT), product


def _svd(results, a, some=True, compute_uv=True):
    u, values, v = results
    return _linalg_svd((u, values, v.mT), a) if compute_uv else results


INVARIANTS = {
    "linalg.eigh": _eigh,
    "linalg.svd": _linalg_svd,
    "svd": _svd,
    "argsort": _argsort,
    "sort": _sort,
    "kthvalue": _kthvalue,
    "median": _median,
    "mode": _mode,
    "nanmedian": _median,
    "topk": _topk,
}
