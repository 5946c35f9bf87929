"""Reads `dynamic_shapes`: a symbol for each size or int that may vary, with its range."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.export import Dim, ExportedProgram, dynamic_shapes
from torch.utils import _pytree as pytree

from lowering.calling.symbolic import Ranges, linear_form, to_formula
from lowering.capture.tracing import extent
from lowering.capture.tracing.trace import as_module
from lowering.errors import ExportError
from lowering.support import formula

Point = Mapping[sympy.Symbol, int]  # A value for each symbol.

LARGEST_INT = 2**53  # It leaves room for the arithmetic of run-time checks.
AXIS_OF_AN_INT = -1


@dataclass(frozen=True)
class Entry:
    """A dimension of one of the example's leaves, or a leaf that is an int."""

    leaf: int
    axis: int
    name: str
    size: sympy.Expr
    may_be_static: bool

    @property
    def is_int(self) -> bool:
        return self.axis == AXIS_OF_AN_INT

    def __str__(self) -> str:
        return f"'{self.name}'" if self.is_int else f"dimension {self.axis} of '{self.name}'"


@dataclass
class Declared:
    entries: list[Entry] = field(default_factory=list)
    ranges: Ranges = field(default_factory=dict)
    example: dict[sympy.Symbol, int] = field(default_factory=dict)

    @property
    def ints(self) -> set[sympy.Symbol]:
        return {entry.size for entry in self.entries if entry.is_int}

    def sizes_of(self, leaf: int) -> dict[int, sympy.Expr]:
        return {entry.axis: entry.size for entry in self.entries if entry.leaf == leaf}

    def spell(self, condition: Any) -> str:
        """In the user's terms."""
        words = {}
        for entry in reversed(self.entries):
            if (form := linear_form(entry.size)) is None:
                continue
            symbol, scale, offset = form
            text = entry.name if entry.is_int else f"{entry.name}.shape[{entry.axis}]"
            text = f"({text} {-offset:+})" if offset else text
            words[str(symbol)] = text if scale == 1 else f"({text} // {scale})"
        return formula.brief(formula.rename(to_formula(condition), words))


def read(model: Any, args: Any, kwargs: Any, shapes: Any) -> Declared | None:
    """None if there is nothing to trace, or tracing has to say what is wrong with the call."""
    is_call = isinstance(args, tuple | list | None) and isinstance(kwargs, Mapping | None)
    if not (shapes and is_call and callable(model)) or isinstance(model, type | ExportedProgram):
        return None
    module, example = as_module(model), (tuple(args or ()), dict(kwargs or {}))
    extent.check_arguments(*example)
    try:
        inspect.signature(module.forward).bind(*example[0], **example[1])
    except TypeError:
        return None
    declared, leaves = Declared(), pytree.tree_leaves(example)
    roots: dict[Any, sympy.Symbol] = {}
    for leaf, name, axis, dim in _requests(module, example, shapes):
        is_int = axis == AXIS_OF_AN_INT
        actual = leaves[leaf] if is_int else leaves[leaf].shape[axis]
        if dim is None or getattr(dim, "type", None) == Dim.STATIC.type:
            continue
        size, root = sympy.sympify(dim) if isinstance(dim, int) else None, getattr(dim, "root", dim)
        if size is None:
            key = root.__name__ if isinstance(root, Dim) else (leaf, axis)
            if key not in roots:
                roots[key] = _add_symbol(declared, root, is_int)
            size = getattr(dim, "fn", sympy.sympify)(roots[key])
        entry = Entry(leaf, axis, name, size, getattr(dim, "type", None) == Dim.AUTO.type)
        _fit_example(declared, entry, actual)
        if size.free_symbols:
            declared.entries.append(entry)
    return declared


def _add_symbol(declared: Declared, dim: Any, is_int: bool) -> sympy.Symbol:
    least, most = (-LARGEST_INT, LARGEST_INT) if is_int else (0, None)
    low = least if dim.min is None else int(dim.min)
    high = most if dim.max is None or not sympy.sympify(dim.max).is_Integer else int(dim.max)
    # PyTorch's own symbols are positive, so that sympy decides `size == 0` before anyone is asked.
    sign = {"positive": True} if low > 0 else {"nonnegative": True} if low == 0 else {}
    symbol = sympy.Symbol(f"s{len(declared.ranges)}", integer=True, **sign)
    declared.ranges[symbol] = low, high
    return symbol


def _fit_example(declared: Declared, entry: Entry, actual: int) -> None:
    expected: Any = entry.size
    if (form := linear_form(entry.size)) is not None:
        symbol, scale, offset = form
        low, high = declared.ranges[symbol]
        value = max(low, (actual - offset) // scale)
        value = declared.example.setdefault(symbol, value if high is None else min(value, high))
        expected = scale * value + offset
    if expected != actual:
        raise ExportError(
            f"{entry} is {actual} in the example, which dynamic_shapes does not allow; the "
            f"nearest that it does is {expected}"
        )


def spelt_out(module: torch.nn.Module, example: Any, shapes: Any) -> Any:
    """With an entry for each argument. True lets each size vary that the model does not fix."""
    if shapes is True:
        shapes = torch.export.ShapesCollection()
        for leaf in pytree.tree_leaves(example):
            if isinstance(leaf, torch.Tensor):
                shapes[leaf] = [Dim.AUTO] * leaf.dim()
    if isinstance(shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        return shapes.dynamic_shapes(module, *example)
    return shapes


def _requests(
    module: torch.nn.Module, example: Any, shapes: Any
) -> Iterator[tuple[int, str, int, Any]]:
    """Each entry of `shapes`, after the number and the name of its leaf and its axis."""
    leaves, structure = pytree.tree_flatten(example)
    shapes = spelt_out(module, example, shapes)
    if not shapes:
        return
    wrapped = pytree.tree_map_only(int, dynamic_shapes._IntWrapper, example)
    bind = inspect.signature(module.forward).bind
    numbers, keywords = structure.unflatten(list(range(len(leaves))))
    numbered = bind(*numbers, **keywords).arguments
    shapes = _with_keywords_packed(shapes, numbered, keywords)
    found: list[tuple[int, Any]] = []
    try:
        dynamic_shapes._check_dynamic_shapes(bind(*wrapped[0], **wrapped[1]).arguments, shapes)
        inputs = numbered if isinstance(shapes, dict) else type(shapes)(numbered.values())
        dynamic_shapes._tree_map_with_path(lambda _, *pair: found.append(pair), inputs, shapes)
    except Exception as error:  # PyTorch has five kinds for this.
        raise ExportError(
            f"dynamic_shapes does not fit the example: {error}\nPass True, or an entry for each "
            'argument, such as ({0: torch.export.Dim("batch")}, None)'
        ) from error
    names = {
        leaf: name + pytree.keystr(path)
        for name, value in numbered.items()
        for path, leaf in pytree.tree_leaves_with_path(value)
    }
    for leaf, entry in sorted(found, key=lambda pair: pair[0]):
        if type(leaves[leaf]) is int:
            yield leaf, names[leaf], AXIS_OF_AN_INT, entry
        elif isinstance(leaves[leaf], torch.Tensor) and entry:
            rank = leaves[leaf].dim()
            for axis, dim in entry.items() if isinstance(entry, dict) else enumerate(entry):
                if not -rank <= axis < rank:
                    raise ExportError(
                        f"dynamic_shapes names dimension {axis} of '{names[leaf]}', which has "
                        f"{rank}"
                    )
                yield leaf, names[leaf], axis % rank, dim


def _with_keywords_packed(shapes: Any, bound: Mapping[str, Any], keywords: Any) -> Any:
    """What `**kwargs` takes may be listed under that name, or as the call lists it."""
    loose = [name for name in keywords if name not in bound]
    packed = list(bound)[-1] if loose else None
    if packed is None or not isinstance(shapes, dict) or packed in shapes:
        return shapes
    others = {name: entry for name, entry in shapes.items() if name not in loose}
    return {**others, packed: {name: shapes[name] for name in loose if name in shapes}}
