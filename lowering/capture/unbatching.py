"""Traces a function that uses `torch.vmap` as the plain ops that it comes to.

Export would record the entry to each level and the exit from it as nodes, between which no tensor
means anything by itself.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode


class _Recording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, Any]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        if any(isinstance(x, torch.Tensor) for x in pytree.tree_leaves(results)):
            self.calls.append((op, (args, kwargs or {}), results))
        return results


def without_vmap(function: Callable[..., Any], *args: Any) -> Any:
    tracing = proxy_tensor.get_proxy_mode()
    if tracing is None or not tracing.pre_dispatch:
        return function(*args)
    with (
        proxy_tensor._temp_remove_pre_dispatch_torch_function_mode(),
        proxy_tensor.disable_proxy_modes_tracing(),
        torch.no_grad(),
        _Recording() as recording,
    ):
        result = function(*args)
    traced: dict[int, Any] = {}

    def as_traced(values: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, lambda x: traced.get(id(x), x), values)

    for op, arguments, results in recording.calls:
        positional, keywords = as_traced(arguments)
        again = pytree.tree_leaves(op(*positional, **keywords))
        traced.update(zip(map(id, pytree.tree_leaves(results)), again, strict=True))
    return as_traced(result)
