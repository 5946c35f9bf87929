"""The fake tensors of a trace: inputs with the declared sizes, and views that fit any size."""

import functools
import sys
from typing import Any

import torch
from torch._prims_common import infer_size, make_contiguous_strides_for
from torch._subclasses import FakeTensorMode, fake_impls
from torch.fx.experimental.symbolic_shapes import (
    has_free_symbols,
    has_free_unbacked_symbols,
    statically_known_true,
)
from torch.utils import _pytree as pytree

from lowering.capture.sizes.declared import Declared
from lowering.capture.sizes.questions import Questions

aten = torch.ops.aten


def new_mode(questions: Questions) -> FakeTensorMode:
    with torch._functorch.config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        mode = FakeTensorMode(shape_env=questions, allow_non_fake_inputs=True, export=True)
    # Higher-order ops know a mode by its exact class.
    vars(mode)["dispatch"] = functools.partial(_dispatch, mode)
    return mode


def symbolic(example: Any, declared: Declared, mode: Any) -> Any:
    leaves, structure = pytree.tree_flatten(example)
    for leaf in {entry.leaf for entry in declared.entries}:
        sizes = declared.sizes_of(leaf)
        if isinstance(x := leaves[leaf], torch.Tensor):
            shape = [mode.shape_env.number(sizes.get(i, n)) for i, n in enumerate(x.shape)]
            with mode:
                leaves[leaf] = _resized(x, shape)
        else:
            leaves[leaf] = mode.shape_env.integer(*sizes.values())
    return structure.unflatten(leaves)


def _resized(example: torch.Tensor, shape: list[Any]) -> torch.Tensor:
    strides = _strides(example, shape)
    fake = torch.empty_strided(shape, strides, dtype=example.dtype, device=example.device)
    if offset := example.storage_offset():
        fake = fake.as_strided(shape, strides, offset).detach()
    return fake.requires_grad_(example.requires_grad)


def _strides(example: torch.Tensor, shape: list[Any]) -> list[Any]:
    """The example's memory order, gaps and repeats, at any size."""
    order = reversed(range(example.dim()) if example.is_contiguous() else example.dim_order())
    strides: list[Any] = list(example.stride())
    dense, dense_in_example = 1, 1
    for axis in order:
        is_free = example.shape[axis] == 1 or not example.numel()
        gap = 0 if is_free else example.stride(axis) - dense_in_example
        if gap >= 0:
            strides[axis] = dense + gap
            dense = strides[axis] * shape[axis]
            dense_in_example = (dense_in_example + gap) * example.shape[axis]
    return strides


def _dispatch(mode: FakeTensorMode, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if func in _OUR_OWN and isinstance(args[0], fake_impls.FakeTensor):
        numbers = [getattr(x, "shape", x) for x in args if x is not None]
        if has_free_symbols(numbers) and not has_free_unbacked_symbols(numbers):
            with mode:
                return _OUR_OWN[func](*args, **kwargs)
    return FakeTensorMode.dispatch(mode, func, types, args, kwargs)


def _view(x: Any, shape: Any) -> Any:
    """PyTorch's own splits and merges dimensions one by one, with a guard for each step."""
    shape = infer_size(shape, x.numel())
    with x.fake_mode.shape_env.suppress_guards():
        is_dense = x.is_contiguous()
        strides = None if is_dense else fake_impls._compute_stride(x.shape, x.stride(), shape)
    if not is_dense and strides is None:
        raise RuntimeError("view size is not compatible with input tensor's size and stride")
    return x.as_strided(shape, make_contiguous_strides_for(shape) if is_dense else strides)


def _slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    """PyTorch's own gives up on a bound of unknown sign, and spells equal lengths differently."""
    if not x.dim():
        raise IndexError("slice() cannot be applied to a 0-dim tensor.")
    torch._check(step > 0, lambda: "slice step must be positive")
    shape, strides = list(x.shape), list(x.stride())
    size = shape[dim]
    first = 0 if start is None else start + size if start < 0 else start
    is_to_end = end is None or statically_known_true(end == sys.maxsize)
    last = size if is_to_end else end + size if end < 0 else end
    # Only a plain 1 broadcasts, so one element is a case of its own.
    if statically_known_true(last - first == 1) and first >= 0 and last <= size:
        length = 1
    else:
        last = _least(last, size)
        length = _at_least_zero(_least(last - first, last))
    offset = x.storage_offset() + _least(_at_least_zero(first), size) * strides[dim]
    shape[dim], strides[dim] = (length + step - 1) // step, strides[dim] * step
    return x.as_strided(shape, strides, offset)


def _scatter(x: Any, *_: Any, **__: Any) -> Any:
    """PyTorch's own copies the whole storage, whose size it gets wrong where `x` is empty."""
    copy = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
    return copy.as_strided(x.shape, x.stride(), x.storage_offset())


def _least(a: Any, b: Any) -> Any:
    if statically_known_true(a <= b):
        return a
    return b if statically_known_true(b <= a) else torch.sym_min(a, b)


def _at_least_zero(a: Any) -> Any:
    if statically_known_true(a <= 0):
        return 0
    return a if statically_known_true(a >= 0) else torch.sym_max(a, 0)


_OUR_OWN: dict[Any, Any] = {
    aten.slice.Tensor: _slice,
    aten.select_scatter.default: _scatter,
    aten.slice_scatter.default: _scatter,
    aten.view.default: _view,
    aten._unsafe_view.default: _view,
}
