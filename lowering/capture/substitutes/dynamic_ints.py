"""Functions that take a size as a plain int, which would fix a dynamic one."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lowering.capture.decompositions import DECOMPOSITIONS
from lowering.capture.decompositions.indexing import triangle_indices
from lowering.capture.sized_ops import TWINS, has_dynamic_size
from lowering.capture.substitutes.registry import substitute

aten = torch.ops.aten
_F = TypeVar("_F", bound=Callable[..., Any])


def for_dynamic_ints(*functions: Any) -> Callable[[_F], _F]:
    """A substitute for the calls that pass a dynamic int. It may return NotImplemented."""

    def choose(replacement: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        numbers = [x for x in (*args, *kwargs.values()) if not isinstance(x, Tensor)]
        is_ours = has_dynamic_size(numbers) and kwargs.get("out") is None
        result = replacement(*args, **kwargs) if is_ours else NotImplemented
        return function(*args, **kwargs) if result is NotImplemented else result

    def register(replacement: _F) -> _F:
        for function in functions:
            substitute(function)(functools.partial(choose, replacement, function))
        return replacement

    return register


def _spaced(packet: Any, start: Any, end: Any, steps: Any, base: Any = None, **options: Any) -> Any:
    if any(x.is_complex() if isinstance(x, Tensor) else type(x) is complex for x in (start, end)):
        return NotImplemented
    kinds = "_".join("Tensor" if isinstance(x, Tensor) else "Scalar" for x in (start, end))
    twin = TWINS[packet.default if kinds == "Scalar_Scalar" else getattr(packet, kinds)]
    return twin(start, end, steps, *[base] * (base is not None), dtype=options.get("dtype"))


def _frequencies(op: Any, n: Any, d: float = 1.0, **options: Any) -> Tensor:
    return TWINS[op](n, d, dtype=options.get("dtype"))


def _window(op: Any, window_length: Any, periodic: bool = True, *args: Any, **rest: Any) -> Tensor:
    return DECOMPOSITIONS[op](window_length, periodic, *args, **rest)


for _name in ("linspace", "logspace"):
    for_dynamic_ints(getattr(torch, _name))(functools.partial(_spaced, getattr(aten, _name)))
for _name in ("fftfreq", "rfftfreq"):
    _op = getattr(aten, f"fft_{_name}").default
    for_dynamic_ints(getattr(torch.fft, _name))(functools.partial(_frequencies, _op))
for _name in ("bartlett", "blackman", "hamming", "hann", "kaiser"):
    _op = getattr(aten, f"{_name}_window").default
    for_dynamic_ints(getattr(torch, f"{_name}_window"))(functools.partial(_window, _op))
for_dynamic_ints(torch.tril_indices)(functools.partial(triangle_indices, True))
for_dynamic_ints(torch.triu_indices)(functools.partial(triangle_indices, False))


@for_dynamic_ints(torch.histc, Tensor.histc)
def histc(input: Tensor, bins: Any = 100, min: Any = 0, max: Any = 0) -> Tensor:
    torch._check(bins > 0, lambda: "bins must be > 0")
    return TWINS[aten.histc.default](input, bins, min, max)


@substitute(torch.nn.functional.one_hot)
def one_hot(input: Tensor, num_classes: Any = -1) -> Tensor:
    """By default the number of classes comes from the data."""
    is_plain = isinstance(num_classes, int) and num_classes != -1
    if is_plain or input.dtype != torch.int64:
        return torch.nn.functional.one_hot(input, num_classes)
    if isinstance(num_classes, int):
        num_classes = input.max().item() + 1
    torch._check(num_classes > 0, lambda: "num_classes must be positive")
    is_class = (input >= 0) & (input < num_classes)
    aten._assert_async.msg(is_class.all(), "each class must be in [0, num_classes)")
    return (input.unsqueeze(-1) == torch.arange(num_classes)).long()


@for_dynamic_ints(torch.unravel_index)
def unravel_index(indices: Tensor, shape: Any) -> Any:
    if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
        return NotImplemented
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]
    return tuple(indices.long() // math.prod(sizes[i + 1 :]) % n for i, n in enumerate(sizes))


@for_dynamic_ints(torch.diagonal, Tensor.diagonal)
def diagonal(input: Tensor, offset: Any = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The main diagonal of a corner, which is still a view."""
    corner = aten.slice.Tensor(input, dim1, torch.sym_max(-offset, 0))
    return aten.slice.Tensor(corner, dim2, torch.sym_max(offset, 0)).diagonal(0, dim1, dim2)


@for_dynamic_ints(Tensor.unfold)
def unfold(input: Tensor, dimension: int, size: Any, step: Any) -> Any:
    """It has to stay a view, and `as_strided` cannot read a tensor that has gaps."""
    are_apart = statically_known_true(size == step)
    if not input.dim() or not (are_apart or input.is_contiguous()):
        return NotImplemented
    axis = dimension % input.dim()
    torch._check(step > 0, lambda: "the step must be positive")
    torch._check(size <= input.shape[axis], lambda: "the window is larger than the dimension")
    shape, strides = [*input.shape, size], [*input.stride(), input.stride(axis)]
    shape[axis], strides[axis] = (shape[axis] - size) // step + 1, strides[axis] * step
    if not are_apart:
        return input.as_strided(shape, strides)
    whole = input.narrow(axis, 0, shape[axis] * size)
    return whole.unflatten(axis, (shape[axis], size)).movedim(axis + 1, -1)


@for_dynamic_ints(torch.istft, Tensor.istft)
def istft(*args: Any, **kwargs: Any) -> Tensor:
    return torch._refs.istft(*args, **kwargs)
