"""Lets a body write `x[i]` on fake tensors, where PyTorch would ask for the value of `i`."""

import contextlib
from typing import Any

import torch
from torch._prims_common import is_integer_dtype
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode

SUBSCRIPTS = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)


class ScalarIndices(TorchFunctionMode):
    """Turns an index that is a symbolic integer or a 0-d tensor into the `select` that it means."""

    def __init__(self, counter: torch.Tensor | None = None) -> None:
        super().__init__()
        self._counter = counter

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.item:
            return self._item(*args)
        if func in SUBSCRIPTS:
            x, index, *value = args
            entries = list(map(self._read, index if isinstance(index, tuple) else [index]))
            if any(map(_is_symbolic, entries)):
                x, entries = self._select_all(x, entries)
                return func(x, tuple(entries), *value)
        return func(*args, **(kwargs or {}))

    def select(self, x: torch.Tensor, dim: int, position: Any) -> torch.Tensor:
        return x.select(dim, position)

    def _select_all(self, x: torch.Tensor, entries: list[Any]) -> tuple[torch.Tensor, list[Any]]:
        skipped = x.dim() - sum(map(_dimensions_taken, entries))
        dim, rest = 0, []
        for entry in entries:
            if isinstance(entry, torch.SymInt):
                x = self.select(x, dim, entry)
            else:
                rest.append(entry)
                dim += skipped if entry is Ellipsis else _dimensions_taken(entry)
        return x, rest

    def _read(self, entry: Any) -> Any:
        if isinstance(entry, slice):
            return slice(*map(self._read, (entry.start, entry.stop, entry.step)))
        if not isinstance(entry, torch.Tensor) or entry.dim() or not is_integer_dtype(entry.dtype):
            return entry
        if entry.dtype == torch.uint8:
            return entry
        # Dynamo records the whole subscript as one node, whose result need not show this symbol.
        sizes: Any = getattr(getattr(entry, "fake_mode", None), "shape_env", None)
        is_hidden = sizes is not None and get_proxy_mode() is None
        with sizes.ignore_fresh_unbacked_symbols() if is_hidden else contextlib.nullcontext():
            return self._item(entry)

    def _item(self, x: torch.Tensor) -> Any:
        # Without autograd, PyTorch's own `item` fails on a fake view at a symbolic offset.
        value = x.item() if x.dim() else torch.ops.aten._local_scalar_dense.default(x)
        if x is self._counter:  # Many ops would otherwise stop at the question of its sign.
            torch._check(value >= 0)
        return value


def _is_symbolic(entry: Any) -> bool:
    parts = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else (entry,)
    return any(isinstance(part, torch.SymInt) for part in parts)


def _dimensions_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis or isinstance(entry, bool):
        return 0
    is_mask = isinstance(entry, torch.Tensor) and entry.dtype in (torch.bool, torch.uint8)
    return entry.dim() if is_mask else 1
