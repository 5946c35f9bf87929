"""The `_foreach_` ops whose shapes PyTorch cannot always find without data."""

import functools
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.foreach import each
from lowering.capture.substitutes.registry import substitute

aten = torch.ops.aten


@substitute(torch._foreach_max)
def maxima(self: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(x.max() for x in self)


def scaled_products(name: str, *args: Any, **kwargs: Any) -> Any:
    given = (
        *args,
        *(kwargs.get(key) for key in ("self", "tensor1", "tensor2", "scalars")[len(args) :]),
    )
    if not isinstance(given[3], Tensor):
        return getattr(torch, name)(*args, **kwargs)
    results = each(getattr(aten, name).Tensor, *given)
    return given[0] if results is None else tuple(results)


for _name in ("_foreach_addcdiv", "_foreach_addcdiv_", "_foreach_addcmul", "_foreach_addcmul_"):
    substitute(getattr(torch, _name))(functools.partial(scaled_products, _name))
