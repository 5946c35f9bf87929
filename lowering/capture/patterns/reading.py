"""Reads the nodes of the stretch of a graph that is being searched.

A node outside that stretch has no `op` here, so no pattern reaches across the edge of a span.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import fx
from torch.utils._sympy.value_ranges import bound_sympy

aten = torch.ops.aten
_T = TypeVar("_T")

Size = Any  # An int, or a sympy expression.
Shape = tuple[Size, ...]

LITERAL = "lowering_literal"  # On a placeholder: the tensor that the code made of Python numbers.
_FACTS = "lowering_facts"
_MOST_EVALUATED = 2**20  # Elements.
_FILLS = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
_FILL_POSITIONS = {"full": 1, "full_like": 1, "new_full": 2, "scalar_tensor": 0, "fill": 1}


class Miss(Exception):
    """The ops look like a pattern, and mean something else. The message says why."""


@contextlib.contextmanager
def searching(nodes: list[fx.Node]) -> Iterator[None]:
    """The list may grow meanwhile, by nodes that were `admit`ted."""
    for node in nodes:
        admit(node)
    try:
        yield
    finally:
        for node in nodes:
            node.meta.pop(_FACTS, None)


def admit(node: fx.Node) -> None:
    target: Any = node.target
    name = "getitem" if target is operator.getitem else None
    if isinstance(target, torch._ops.OpOverload):
        name = target.overloadpacket.__name__
        if target.namespace not in ("aten", "prims") or target is aten.view.dtype:
            name = str(target)
    is_settled = isinstance(target, torch._ops.OpOverload) and name != str(target)
    is_settled = is_settled and torch.Tag.nondeterministic_seeded not in target.tags
    is_settled = is_settled and "empty" not in str(name) and all(map(is_constant, _read_by(node)))
    node.meta[_FACTS] = {"op": name, "is_constant": is_settled}


def is_constant(node: fx.Node) -> bool:
    return LITERAL in node.meta or node.meta.get(_FACTS, {}).get("is_constant", False)


def _read_by(node: fx.Node) -> list[fx.Node]:
    """The operands whose values it depends on."""
    name = node.target.overloadpacket.__name__  # type: ignore[union-attr]
    is_alike = name.startswith("new_") or name.endswith("_like")
    return node.all_input_nodes[is_alike:]


def op(node: Any) -> str | None:
    """The name of an ATen op, without its overload."""
    facts = node.meta.get(_FACTS) if isinstance(node, fx.Node) else None
    return facts and facts["op"]


def remembered(function: Callable[[fx.Node], _T]) -> Callable[[fx.Node], _T]:
    @functools.wraps(function)
    def recall(node: fx.Node) -> _T:
        facts = node.meta.get(_FACTS, {})
        if function not in facts:
            facts[function] = function(node)
        known: _T = facts[function]
        return known

    return recall


def is_tensor(value: Any) -> bool:
    return isinstance(value, fx.Node) and isinstance(value.meta.get("val"), torch.Tensor)


def size_of(number: Any) -> Size:
    """Of an int, a `SymInt` or a node that gives one."""
    number = number.meta["val"] if isinstance(number, fx.Node) else number
    expression = number.node.expr if isinstance(number, torch.SymInt) else number
    return int(expression) if getattr(expression, "is_Integer", False) else expression


@remembered
def shape(node: fx.Node) -> Shape:
    return tuple(map(size_of, node.meta["val"].shape))


def dtype(node: fx.Node) -> torch.dtype:
    kind: torch.dtype = node.meta["val"].dtype
    return kind


def size_range(size: Size, beside: fx.Node) -> tuple[Any, Any]:
    if isinstance(size, int):
        return size, size
    bounds = bound_sympy(size, beside.meta["val"].fake_mode.shape_env.var_to_range)
    return bounds.lower, bounds.upper


def argument(node: fx.Node, position: int, name: str = "", default: Any = None) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def arguments(node: fx.Node) -> tuple[Any, ...]:
    return node.args


def operands(node: fx.Node) -> list[fx.Node]:
    return list(filter(is_tensor, node.all_input_nodes))


def is_bookkeeping(user: fx.Node) -> bool:
    """Whether it reads only the type of its operand."""
    return user.target in (aten._assert_tensor_metadata.default, aten.sym_size.int)


def readers(node: fx.Node) -> list[fx.Node]:
    return [user for user in node.users if not is_bookkeeping(user)]


def is_cast(node: fx.Node) -> bool:
    return op(node) in ("_to_copy", "convert_element_type")


def holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """Whether both are floats, and each value of `narrow` is one of `wide`."""
    are_floats = all(x.is_floating_point and x.itemsize > 1 for x in (wide, narrow))
    return are_floats and (wide == narrow or wide.itemsize > narrow.itemsize)


def has_elements(node: fx.Node) -> bool:
    return is_tensor(node) and 0 not in shape(node)


def has_floats(node: fx.Node) -> bool:
    return has_elements(node) and holds(dtype(node), dtype(node))


def is_half(kind: torch.dtype) -> bool:
    return kind in (torch.float16, torch.bfloat16)


def widens(node: fx.Node) -> bool:
    return is_cast(node) and holds(dtype(node), dtype(argument(node, 0)))


def before_widening(node: fx.Node) -> fx.Node:
    while widens(node):
        node = argument(node, 0)
    return node


def name_of(kind: torch.dtype) -> str:
    return str(kind).removeprefix("torch.")


@remembered
def evaluated(node: fx.Node) -> Any:
    """What a small node gives that depends on no input, weight or dynamic size. Else `None`."""
    if LITERAL in node.meta:
        return node.meta[LITERAL]
    if not (is_constant(node) and all(map(_is_small, (node, *node.all_input_nodes)))):
        return None
    values = {source: evaluated(source) for source in _read_by(node)}
    if any(value is None for value in values.values()):
        return None
    args, kwargs = fx.map_arg(
        (node.args, node.kwargs),
        lambda x: values[x] if x in values else torch.empty(shape(x), dtype=dtype(x)),
    )
    try:
        return node.target(*args, **kwargs).contiguous()  # type: ignore[operator]
    except (RuntimeError, IndexError):  # The program fails there too, in its own words.
        return None


def _is_small(node: fx.Node) -> bool:
    is_static = is_tensor(node) and all(isinstance(size, int) for size in shape(node))
    return is_static and math.prod(shape(node)) <= _MOST_EVALUATED


def rounded(number: float, kind: torch.dtype) -> Any:
    return torch.tensor(number, dtype=torch.float64).to(kind).item()


def scalar(value: Any) -> float | None:
    """The one number that a Python argument or a constant tensor holds."""
    if isinstance(value, bool | int | float):
        return value
    return _scalar(value) if is_tensor(value) and not dtype(value).is_complex else None


@remembered
def _scalar(node: fx.Node) -> float | None:
    name = op(node) or ""
    if name in _FILLS:
        return _FILLS[name]
    if name in _FILL_POSITIONS:
        fill = scalar(argument(node, _FILL_POSITIONS[name]))
        return None if fill is None else rounded(fill, dtype(node))
    if name == "expand":
        return scalar(node.args[0])
    is_single = all(size == 1 for size in shape(node))
    return tensor.item() if is_single and (tensor := evaluated(node)) is not None else None


def as_multiple(node: fx.Node) -> tuple[fx.Node, float] | None:
    """In half precision the product rounds, and so stays where it is."""
    if op(node) not in ("mul", "div") or node.kwargs or is_half(dtype(node)):
        return None
    for position in (0, 1) if op(node) == "mul" else (0,):
        source, number = argument(node, position), scalar(argument(node, 1 - position))
        is_alike = is_tensor(source) and dtype(source) == dtype(node)
        if is_alike and number and math.isfinite(number):
            return source, number if op(node) == "mul" else 1 / number
    return None


def cone(root: fx.Node, stops: Iterable[fx.Node]) -> list[fx.Node]:
    """`root` and the nodes that lead to it from `stops`, in the graph's order."""
    stops = set(stops)
    first, inside = min(stops), dict[fx.Node, bool]()

    def visit(node: fx.Node) -> bool:
        if node in stops or node < first or op(node) is None:
            return node in stops
        if node not in inside:
            sources = [x for x in node.all_input_nodes if not is_bookkeeping(x)]
            inside[node] = sum(map(visit, sources)) > 0
        return inside[node]

    visit(root)
    return sorted(node for node, is_inside in inside.items() if is_inside)
