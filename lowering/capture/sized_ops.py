"""Twins of the ATen ops that take a size as a plain int. A twin takes a dynamic size there too.

It has the op's name in the namespace `lowering`, and the op's rule.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import meta_table
from torch.utils import _pytree as pytree

aten = torch.ops.aten
_LIBRARY = torch.library.Library("lowering", "FRAGMENT")

TWINS: dict[Any, Any] = {}


def has_dynamic_size(*values: Any) -> bool:
    """Whether one of these is a symbolic int, or a tensor or a list that has one."""
    for leaf in pytree.tree_leaves(values):
        sizes = leaf.shape if isinstance(leaf, torch.Tensor) and not leaf.is_nested else leaf
        if any(
            isinstance(n, torch.SymInt) for n in (sizes if type(sizes) is torch.Size else [leaf])
        ):
            return True
    return False


def _define(op: Any, shapes: Callable[..., Any]) -> None:
    schema = re.sub(r"\bint\b", "SymInt", str(op._schema).removeprefix("aten::"))
    name = schema.partition("(")[0]
    _LIBRARY.define(schema)
    _LIBRARY.impl(name, op, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lowering::{name}", shapes, lib=_LIBRARY)
    TWINS[op] = getattr(getattr(torch.ops.lowering, op._opname), op._overloadname)


def _vector(length: Any, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return torch.empty(length, dtype=dtype)


for _op in (
    aten.adaptive_max_pool2d.default,
    aten.adaptive_max_pool3d.default,
    aten.avg_pool2d.default,
    aten.avg_pool3d.default,
    aten.fractional_max_pool2d.default,
    aten.max_pool2d_with_indices.default,
    aten.max_pool3d_with_indices.default,
):
    _define(_op, meta_table[_op])
for _packet in (aten.linspace, aten.logspace):
    for _name in ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"):
        _define(getattr(_packet, _name), lambda *args, **options: _vector(args[2], **options))
_define(aten.fft_fftfreq.default, lambda n, *_, **options: _vector(n, **options))
_define(aten.fft_rfftfreq.default, lambda n, *_, **options: _vector(n // 2 + 1, **options))
_define(aten.histc.default, lambda x, bins=100, *_: x.new_empty(bins))
