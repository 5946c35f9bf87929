"""Operands in the forms that vendors' ops take."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lowering.backends.interface import Use
from lowering.calling.frameworks import dtype_name
from lowering.integrations.vendors.profile import require


def shape_of(use: Use, name: str) -> Any:
    return next(operand.shape for operand in use.operands if operand.name == name)


def require_dtype(use: Use, *dtypes: torch.dtype) -> None:
    """Every float operand must have the result's dtype, which is one of these."""
    floats = {x.dtype for x in (*use.operands, *use.results) if x.dtype != torch.bool}
    names = " or ".join(dtype_name(dtype) for dtype in dtypes)
    require(len(floats) == 1 and floats <= set(dtypes), f"the vendor's op computes in {names}")


def affine(
    x: torch.Tensor,
    shape: Sequence[int],
    weight: torch.Tensor | None,
    bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Vendors take these by position, so a bias alone would pass for a weight."""
    return (
        x.new_ones(shape) if weight is None else weight,
        x.new_zeros(shape) if bias is None else bias,
    )


def attention_scale(use: Use) -> float:
    """Vendors differ in what an absent scale means. It also checks the operands' shapes."""
    query, key, value = (shape_of(use, name) for name in ("query", "key", "value"))
    require(len(query) == len(key) == 4, "the vendor's op needs [batch, heads, length, width]")
    require(
        key == value and query[0] == key[0] and query[1] % key[1] == 0,
        "the vendor's op needs keys and values of one shape, with the queries' batch",
    )
    return float(use.attributes.get("scale", 1 / math.sqrt(query[-1])))


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float,
) -> torch.Tensor:
    """Attention as vendors define it, for `[batch, heads, length, width]`."""
    key, value = (x.float().repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = query.float() @ key.mT * scale
    return ((scores if mask is None else scores + mask).softmax(-1) @ value).to(query.dtype)


def causal_mask(query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    return query.new_full((1, 1, query.size(2), key.size(2)), -math.inf).triu(1)


def with_mask(
    run: Callable[[torch.Tensor], torch.Tensor],
    mask: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
) -> torch.Tensor:
    """Runs attention with a full additive mask. A query that sees no key still gives zeros."""
    if mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -math.inf).to(query.dtype)
    mask = mask[(None,) * (4 - mask.dim())].expand(-1, -1, query.size(2), key.size(2))
    return run(mask).masked_fill((mask == -math.inf).all(-1, keepdim=True), 0)
