"""Reads `dynamic_shapes`, and widens an example whose dynamic dimension has size 1.

Export takes such a dimension to be static.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from lowering.capture.trace import as_module
from lowering.errors import ArgumentError, ExportError

_T = TypeVar("_T")

# Large enough that `size - 1` and `size // 2` are not 1 either.
_WIDER = 5


@dataclass(frozen=True)
class Request:
    """An entry of `dynamic_shapes`, for a dimension of one of the example's leaves."""

    leaf: int
    name: str
    axis: int
    dim: Any


def resolved(module: torch.nn.Module, example: Any, dynamic_shapes: Any) -> Any:
    """`dynamic_shapes` in the form that follows the structure of the arguments."""
    if isinstance(dynamic_shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        return dynamic_shapes.dynamic_shapes(module, *example)
    return dynamic_shapes


def requests(module: torch.nn.Module, example: Any, dynamic_shapes: Any) -> Iterator[Request]:
    leaves, structure = pytree.tree_flatten(example)
    numbered = structure.unflatten(list(range(len(leaves))))
    combined = torch.export.dynamic_shapes._combine_args(module, *numbered)
    names = {
        leaf: name + pytree.keystr(path)
        for name, value in combined.items()
        for path, leaf in pytree.tree_leaves_with_path(value)
    }
    for leaf, entry in _entries(combined, resolved(module, example, dynamic_shapes)):
        for axis, dim in entry.items() if isinstance(entry, dict) else enumerate(entry):
            if isinstance(leaves[leaf], torch.Tensor) and axis in range(leaves[leaf].dim()):
                yield Request(leaf, names[leaf], axis, dim)


def _entries(inputs: Any, shapes: Any) -> Iterator[tuple[int, Any]]:
    """Pairs the numbered leaves of `inputs` with their entries in `dynamic_shapes`."""
    if not isinstance(shapes, dict | tuple | list) and pytree.tree_is_leaf(shapes):
        return
    if isinstance(inputs, int):
        if isinstance(shapes, dict | tuple | list):
            yield inputs, shapes
    elif isinstance(inputs, dict) and isinstance(shapes, dict):
        for key, child in inputs.items():
            yield from _entries(child, shapes.get(key))
    else:
        pairs = zip(_children(inputs), _children(shapes), strict=False)
        yield from itertools.chain.from_iterable(_entries(*pair) for pair in pairs)


def _children(container: Any) -> list[Any]:
    return pytree.tree_leaves(container, is_leaf=lambda item: item is not container)


def with_wide_example(
    model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, export: Callable[[Any, Any, Any], _T]
) -> tuple[_T, list[str]]:
    """`export(args, kwargs, dynamic_shapes)`, and a note if a `Dim.AUTO` had to stay static.

    `export` raises `ExportError` or `ArgumentError` if it cannot serve the given example.
    """
    if not (isinstance(args, tuple | list | None) and isinstance(kwargs, Mapping | None)):
        return export(args, kwargs, dynamic_shapes), []  # It says what is wrong with them.
    example = tuple(args or ()), dict(kwargs or {})
    wanted = _too_narrow(model, example, dynamic_shapes)
    notes: list[str] = []
    while wanted:
        shapes = resolved(as_module(model), example, dynamic_shapes)
        try:
            wide_args, wide_kwargs = _widened(example, wanted)
            return export(wide_args, wide_kwargs, shapes), notes
        except (ArgumentError, ExportError) as error:
            optional = [request for request, _ in wanted if _is_auto(request.dim)]
            if not optional:
                raise ExportError(
                    f"{_listed([request for request, _ in wanted])} has size 1 in the example, "
                    "which export takes to be static, and a wider copy did not help; pass an "
                    f"example of size 2 or more, or make it static. With the wider copy: {error}"
                ) from error
        notes.append(
            f"{_listed(optional)} stays static: it has size 1 in the example, and the model does "
            "not treat a wider copy alike; pass an example of size 2 or more to make it dynamic"
        )
        wanted = [(request, size) for request, size in wanted if not _is_auto(request.dim)]
    return export(args, kwargs, dynamic_shapes), notes


def _is_auto(dim: Any) -> bool:
    return getattr(dim, "type", None) == Dim.AUTO.type


def _listed(found: Sequence[Request]) -> str:
    return " and ".join(f"dimension {request.axis} of '{request.name}'" for request in found)


def _too_narrow(model: Any, example: Any, dynamic_shapes: Any) -> list[tuple[Request, int]]:
    """The dimensions to widen, each with its new size."""
    if not (dynamic_shapes and callable(model)) or isinstance(model, torch.export.ExportedProgram):
        return []
    try:
        found = list(requests(as_module(model), example, dynamic_shapes))
    except (TypeError, ValueError):  # Export says better what is wrong with these arguments.
        return []
    leaves = pytree.tree_leaves(example)
    wider = [(x, _wider_size(x.dim, leaves[x.leaf].shape[x.axis])) for x in found]
    return [(request, size) for request, size in wider if size is not None]


def _wider_size(dim: Any, size: int) -> int | None:
    is_hint = getattr(dim, "type", None) in (Dim.AUTO.type, Dim.DYNAMIC.type)
    if not (is_hint or isinstance(dim, Dim)):
        return None
    # `2 * batch` is derived from `batch`.
    root, derive = getattr(dim, "root", dim), getattr(dim, "fn", int)
    low, high = root.min or 0, min(_WIDER, _WIDER if root.max is None else root.max)
    return int(derive(high)) if low <= 1 < high and size == derive(1) > 0 else None


def _widened(example: Any, wanted: Sequence[tuple[Request, int]]) -> Any:
    leaves, structure = pytree.tree_flatten(example)
    for request, size in wanted:
        x = leaves[request.leaf].detach()
        leaves[request.leaf] = x.index_select(
            request.axis, torch.arange(size) % x.size(request.axis)
        )
    return structure.unflatten(leaves)
