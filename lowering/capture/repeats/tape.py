"""A layer's torch calls, in a form that is equal where two layers compute the same."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from lowering.capture.graphs import digests, memory

_PLAIN = (bool, int, float, complex, str, type(None), type(...))
_SETTINGS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_GETS_A_TENSOR = frozenset(("T", "mT", "H", "mH", "data", "real", "imag", "grad", "_base"))
_ASKS = frozenset(
    """
    __len__ dim element_size is_complex is_contiguous is_floating_point ndimension numel size
    storage_offset stride
    """.split()  # noqa: SIM905
)


@dataclasses.dataclass(frozen=True)
class Value:
    """A tensor, by the order in which the layer met it."""

    number: int


@dataclasses.dataclass(frozen=True)
class Step:
    key: Any  # The function, its arguments, and the form of each input that is new.
    results: Any  # With a `Value` for each tensor.


@dataclasses.dataclass
class Tape:
    steps: list[Step]
    values: list[torch.Tensor]
    inputs: list[int]
    written: list[int]


def only_asks(function: Any) -> bool:
    """Whether it tells of a tensor's form, and so leaves nothing in a graph."""
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ not in _GETS_A_TENSOR if name == "__get__" else name in _ASKS


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Quicker than pytree, and enough for the arguments and results of torch's functions."""
    if isinstance(tree, Mapping):
        return {name: mapped(function, x) for name, x in tree.items()}
    if isinstance(tree, tuple | list) and not isinstance(tree, torch.Size):
        items = [mapped(function, x) for x in tree]
        return type(tree)(*items) if hasattr(tree, "_make") else type(tree)(items)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def frozen(argument: Any) -> Any:
    """What is not known to be plain data equals nothing else."""
    if isinstance(argument, torch.types.py_sym_types):
        return type(argument), argument.node.expr
    if isinstance(argument, slice):
        return slice, frozen((argument.start, argument.stop, argument.step))
    if isinstance(argument, tuple | list):
        return type(argument), *map(frozen, argument)
    if isinstance(argument, dict):
        return dict, *((name, frozen(x)) for name, x in argument.items())
    if isinstance(argument, _PLAIN):
        return type(argument), repr(argument)
    return argument if isinstance(argument, (Value, *_SETTINGS)) else object()


def parts(tensor: Any, get: Any = object.__getattribute__) -> Iterator[torch.Tensor]:
    """The plain tensors that a quantized one is made of, or else itself.

    For an op to take them, they must come from `getattr`, which export makes a node of.
    """
    if not is_traceable_wrapper_subclass(tensor):
        yield tensor
        return
    for name in _flatten(tensor)[0]:
        yield from parts(get(tensor, name), get)


def _flatten(tensor: Any) -> tuple[list[str], Any]:
    with torch._C.DisableTorchFunction():
        return tensor.__tensor_flatten__()


def form(tensor: Any, memories: list[set[int]]) -> Any:
    """All of an input that a graph can depend on. This adds its memory to the earlier ones."""
    shape = type(tensor), tensor.dtype, tensor.device, frozen(tuple(tensor.shape))
    if is_traceable_wrapper_subclass(tensor):
        names, settings = _flatten(tensor)
        inner = (object.__getattribute__(tensor, name) for name in names)
        return shape, settings, names, [form(x, memories) for x in inner]
    memories.append(memory.memories(tensor))
    # An op may take a number from a tensor whose elements the tracer knows.
    known = tensor.constant if isinstance(tensor, FakeTensor) else tensor
    elements = None if known is None else digests.of_tensor(known)
    return shape, frozen(tensor.stride()), memories.index(memories[-1]), elements
