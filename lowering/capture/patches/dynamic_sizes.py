"""Keeps sizes dynamic in the ops whose code in PyTorch reads them as plain numbers."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import _meta_registrations, _prims_common
from torch._C import DispatchKey
from torch._subclasses import FakeTensorMode

from lowering.capture.decompositions.registry import DYNAMIC, SHAPES
from lowering.capture.patches.registry import Context, Stage, patch, replaced, replaced_kernel
from lowering.capture.sized_ops import has_dynamic_size


@patch(Stage.ALWAYS)
@contextlib.contextmanager
def composite_kernels() -> Iterator[None]:
    """Such an op is expanded before a fake tensor sees it, also where another op calls it."""
    key = DispatchKey.CompositeImplicitAutograd
    with contextlib.ExitStack() as stack:
        for op, ours in DYNAMIC.items():
            stack.enter_context(replaced_kernel(op, key, functools.partial(_if_dynamic, ours)))
        yield


def _if_dynamic(
    ours: Callable[..., Any], theirs: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    result = ours(*args, **kwargs) if has_dynamic_size(args, kwargs) else NotImplemented
    return theirs(*args, **kwargs) if result is NotImplemented else result


@patch(Stage.ALWAYS)
def fake_kernels() -> Context:
    """The other ops find their shapes in the fake tensors' own dispatch."""

    def dispatch(original: Any, mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if op in SHAPES and has_dynamic_size(args, kwargs):
            with mode:
                if (result := SHAPES[op](*args, **kwargs)) is not NotImplemented:
                    return result
        return original(mode, op, types, args, kwargs)

    return replaced(FakeTensorMode, "_dispatch_impl", dispatch)


@patch(Stage.ALWAYS)
def formats_of_the_example() -> Context:
    """PyTorch takes no tensor for channels-last if one of its sizes might be 0."""

    def is_last(original: Any, *numbers: Any) -> bool:
        shape, strides = (
            [n.node.hint if isinstance(n, torch.SymInt) else n for n in each] for each in numbers
        )
        return original(*numbers) if None in (*shape, *strides) else original(shape, strides)

    return replaced(_prims_common, "are_strides_like_channels_last_or_false", is_last)


@patch(Stage.ALWAYS)
def ceil_mode_without_a_branch() -> Context:
    """PyTorch asks whether the last window starts in the input, which varies from size to size."""

    def count(
        original: Any, size: Any, window: Any, low: Any, high: Any, stride: Any, *rest: Any
    ) -> Any:
        dilation, ceil_mode = rest
        if ceil_mode:
            high = torch.sym_min(high + stride - 1, dilation * (window - 1))
        return original(size, window, low, high, stride, dilation, False)

    return replaced(_meta_registrations, "pooling_output_shape_pad_lr", count)
