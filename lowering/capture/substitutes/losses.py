"""Losses whose Python code branches on sizes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lowering.capture.sized_ops import has_dynamic_size
from lowering.capture.substitutes.registry import substitute


def linear_cross_entropy(x: Tensor, table: Tensor, target: Tensor, **how: Any) -> Tensor:
    """Its options only cut the batch into chunks, whose number would depend on its size."""
    is_valid = x.ndim in (1, 2) and table.ndim >= 2 and (x.ndim == 2 or table.ndim == 2)
    if not is_valid or not has_dynamic_size(x, table):
        return F.linear_cross_entropy(x, table, target, **how)
    bias, classes = how.pop("linear_bias"), table.shape[:-1]
    logits = F.linear(x, table.flatten(0, -2)).unflatten(-1, classes)
    if bias is not None:
        for size, expected in zip(bias.shape, classes, strict=True):
            torch._check(size == expected, lambda: "linear_bias does not fit linear_weight")
        logits = logits + bias
    settings = {key: value for key, value in how.items() if value is not None and key != "options"}
    return F.cross_entropy(logits, target, **settings)


if hasattr(F, "linear_cross_entropy"):  # The GPU check also runs on an older torch.
    substitute(F.linear_cross_entropy)(linear_cross_entropy)
