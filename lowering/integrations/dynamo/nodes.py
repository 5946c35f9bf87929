"""Reads and runs the nodes of a graph."""

import operator
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils import _pytree as pytree

from lowering.capture.composites import markers

aten = torch.ops.aten

Values = dict[fx.Node, Any]

EAGER = "lowering_eager"  # On a node that is not compiled: why, if that is worth a warning.
CUT = "lowering_cut"  # On a node after which a partition ends.
FROZEN = "lowering_frozen"  # On an input that is likely to keep its values from call to call.
STATIC = "_dynamo_static_input_type"  # In the `tensor_dict` of a weight in Dynamo's own graph.

NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


def fake_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def example_of(node: fx.Node) -> Any:
    """The same in Dynamo's own graph. An in-place op such as `t_` may have changed it since."""
    return node.meta.get("example_value")


def substitute(argument: Any, values: Mapping[fx.Node, Any]) -> Any:
    if isinstance(argument, fx.Node):
        return values[argument]
    if isinstance(argument, list):  # FX's own lists and dicts are immutable.
        return [substitute(item, values) for item in argument]
    if isinstance(argument, dict):
        return {key: substitute(item, values) for key, item in argument.items()}
    return fx.node.map_arg(argument, values.__getitem__)


def evaluate(node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    target: Any = node.target
    args = [substitute(argument, values) for argument in node.args]
    kwargs = substitute(node.kwargs, values)
    if node.op == "call_function":
        return target(*args, **kwargs)
    if node.op == "call_method":
        return getattr(args[0], target)(*args[1:], **kwargs)
    attribute = operator.attrgetter(target)(node.graph.owning_module)
    return attribute if node.op == "get_attr" else attribute(*args, **kwargs)


def viewed(node: fx.Node) -> fx.Node | None:
    """The node whose memory this one's results share."""
    source = node.args[0] if node.args and isinstance(node.args[0], fx.Node) else None
    if node.target is operator.getitem:
        return source if source is not None and viewed(source) else None
    is_view = getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default
    return source if is_view else None


def base_of(node: fx.Node) -> fx.Node:
    while (source := viewed(node)) is not None:
        node = source
    return node


def is_number(node: fx.Node) -> bool:
    return isinstance(fake_of(node), NUMBERS)


def is_arithmetic(node: fx.Node) -> bool:
    """Whether it makes a number of sizes and other numbers."""
    reads_data = torch.Tag.data_dependent_output in getattr(node.target, "tags", ())
    return is_number(node) and not reads_data and node.target is not operator.getitem


def is_dense_on_cpu(fake: Any) -> bool:
    is_plain = isinstance(fake, torch.Tensor) and not (fake.is_nested or fake.is_quantized)
    return is_plain and fake.is_cpu and fake.layout == torch.strided


def mutates(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_write(node: fx.Node) -> bool:
    """Whether it is one of the copies that end a graph, into an input."""
    return node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder"


def is_overwritten(node: fx.Node) -> bool:
    return any(is_write(user) and user.args[0] is node for user in node.users)


def computes(node: fx.Node) -> bool:
    """Whether there is any gain in compiling it."""
    is_result = any(map(torch.is_tensor, pytree.tree_leaves(fake_of(node))))
    is_idle = node.target is operator.getitem or node.op == "get_attr" or markers.is_marker(node)
    return is_result and not is_idle and viewed(node) is None


def is_random(node: fx.Node) -> bool:
    op: Any = node.target
    if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
        return False
    # Such an op is whole only where its dropout is idle.
    return not any(argument.name in ("dropout", "dropout_p") for argument in op._schema.arguments)


def sizes_in(fake: Any) -> list[Any]:
    """The sizes of a tensor, or a number itself, as sympy's."""
    numbers = fake.shape if isinstance(fake, torch.Tensor) else [fake] * isinstance(fake, NUMBERS)
    return [n.node.expr if hasattr(n, "node") else sympy.sympify(n) for n in numbers]


def symbols_in(node: fx.Node) -> set[sympy.Symbol]:
    leaves = pytree.tree_leaves(fake_of(node))
    return {symbol for leaf in leaves for size in sizes_in(leaf) for symbol in size.free_symbols}
