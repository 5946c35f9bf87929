"""The `_foreach_` ops as the loops that they are on the CPU: each item sees the earlier writes."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten

_PREFIX = "_foreach_"


def _scaled_product(name: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
        if isinstance(value, Tensor):
            a, value = value.to(torch.result_type(x, a)) * a, 1
        return getattr(x, name)(a, b, value=value)

    return apply


def _norm(x: Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> Tensor:
    return torch.linalg.vector_norm(x, ord, dtype=dtype)


def _sum_of_powers(x: Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> Tensor:
    return x.to(dtype or x.dtype).abs().pow(float(ord)).sum()


# What is done with each item, where that is not the op of the same name.
_ITEMS: dict[str, Callable[..., Any]] = {
    **{name: _scaled_product(name) for name in ("addcdiv", "addcdiv_", "addcmul", "addcmul_")},
    "maximum": aten.clamp_min,
    "maximum_": aten.clamp_min_,
    "minimum": aten.clamp_max,
    "minimum_": aten.clamp_max_,
    "norm": _norm,
    "powsum": _sum_of_powers,
    "zero": torch.zeros_like,
}


def each(op: Any, *args: Any, **kwargs: Any) -> list[Tensor] | None:
    name = op.overloadpacket.__name__.removeprefix(_PREFIX)
    apply = _ITEMS.get(name) or getattr(aten, name)
    count = len(next(arg for arg in args if isinstance(arg, list | tuple)))
    listed = [
        isinstance(arg, list | tuple) or formal.name == "scalars"
        for arg, formal in zip(args, op._schema.arguments, strict=False)
    ]
    results = [
        apply(*(x[i] if is_list else x for x, is_list in zip(args, listed, strict=True)), **kwargs)
        for i in range(count)
    ]
    return results if op._schema.returns else None


for _name in torch._C._dispatch_get_all_op_names():
    if _name.startswith(f"aten::{_PREFIX}") and not _name.endswith("out"):
        _packet, _, _overload = _name.removeprefix("aten::").partition(".")
        _op = getattr(getattr(aten, _packet), _overload or "default")
        decomposition(_op)(functools.partial(each, _op))
