"""Operands in the forms that vendors' ops take."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lowering.backends.interface import Use
from lowering.calling.frameworks import dtype_name
from lowering.integrations.vendors.profile import require

# Adding any real score to this leaves it as it is.
_ABSORBING = -(2.0**60)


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
    """Vendors differ in what an absent scale means. It also checks what both vendors need."""
    query, key, value = (shape_of(use, name) for name in ("query", "key", "value"))
    require(len(query) == len(key) == 4, "the vendor's op needs [batch, heads, length, width]")
    require(
        key == value and query[0] == key[0] and query[1] % key[1] == 0,
        "the vendor's op needs keys and values of one shape, with the queries' batch",
    )
    names = [operand.name for operand in use.operands]
    require("sinks" not in names, "the vendor's op has no sinks")
    require(
        use.attributes.get("masked_score", -math.inf) <= _ABSORBING,
        "the vendor's op adds its mask, and this masked_score is too near 0 to be added",
    )
    return float(use.attributes.get("scale", 1 / math.sqrt(query[-1])))


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float,
    softcap: float | None = None,
) -> torch.Tensor:
    """Attention as vendors define it, for `[batch, heads, length, width]`."""
    key, value = (x.float().repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = query.float() @ key.mT * scale
    if softcap is not None:
        scores = (scores / softcap).tanh() * softcap
    return ((scores if mask is None else scores + mask).softmax(-1) @ value).to(query.dtype)


def causal_mask(query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    return query.new_full((1, 1, query.size(2), key.size(2)), -math.inf).triu(1)


def with_mask(
    run: Callable[..., torch.Tensor],
    use: Use,
    query: torch.Tensor,
    key: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """Runs attention with one full additive mask, which holds the bias and causality too.

    A query that sees no key still gives zeros.
    """
    is_causal = use.attributes["is_causal"]
    if attn_mask is None and bias is None:
        return run(causal_mask(query, key)) if is_causal else run()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        hidden = use.attributes.get("masked_score", -math.inf)
        mask = torch.where(attn_mask, query.new_zeros(()) if bias is None else bias, hidden)
    else:
        first, *rest = (x for x in (bias, attn_mask) if x is not None)
        mask = sum(rest, first)
    mask = mask[(None,) * (4 - mask.dim())].expand(-1, -1, query.size(2), key.size(2))
    if is_causal:
        mask = mask.masked_fill(causal_mask(query, key) < 0, -math.inf)
    return run(mask).masked_fill((mask == -math.inf).all(-1, keepdim=True), 0)
