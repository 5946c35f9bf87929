"""Lets `cond` return a tensor whose inner sizes may be 0."""

import contextlib
import importlib
from typing import Any

import sympy
import torch
from torch._subclasses import FakeTensor
from torch.utils._sympy.functions import Max

from lowering.capture.patches.registry import Context, Stage, patch, replaced

_ORDINARY = 64  # Strides tell the order of the axes only where no size is 0 or 1.


@patch(Stage.ALWAYS)
def plain_strides() -> Context:
    """It takes only strides that are products of sizes, but ops count a size of 0 as 1 in them."""

    def merge(original: Any, a: Any, b: Any, mode: Any) -> Any:
        with mode.shape_env.suppress_guards() if mode.shape_env else contextlib.nullcontext():
            return original(_unclamped(a, mode), _unclamped(b, mode), mode)

    return replaced(importlib.import_module("torch._higher_order_ops.cond"), "_merge_output", merge)


def _unclamped(x: Any, mode: Any) -> Any:
    own = x.stride() if isinstance(x, FakeTensor) else ()
    formulas = [n.node.expr if isinstance(n, torch.SymInt) else sympy.Integer(n) for n in own]
    if not any(n.has(Max) for n in formulas):
        return x
    ordinary = [
        n.xreplace(dict.fromkeys(n.free_symbols, sympy.Integer(_ORDINARY))) for n in formulas
    ]
    strides, step = [0] * x.dim(), 1
    for axis in sorted(range(x.dim()), key=lambda axis: (ordinary[axis], -axis)):
        strides[axis], step = step, step * x.shape[axis]
    with mode:
        return torch.empty_strided(x.shape, strides, dtype=x.dtype, device=x.device)
