"""Reads and runs the nodes of Dynamo's graph, which call PyTorch's Python API."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import fx

from lowering.capture.graphs.editing import all_nodes, subgraphs
from lowering.importer.rules import RULES
from lowering.stablehlo.registry import rule_key

Values = dict[fx.Node, Any]

_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
_ARITHMETIC_MODULES = ("_operator", "math", "builtins")
_MACHINERY_MODULES = (
    "torch._C._autograd",
    "torch._C._functorch",
    "torch._dynamo",
    "torch._functorch",
    "torch.amp",
    "torch.autograd",
    "torch.distributed",
)
_SIZE_QUERIES = {"size", "numel", "nelement", "dim", "sym_size", "sym_numel"}
# These see or change what compiled code does not have: strides, storage and autograd's records.
_METADATA_OPS = {
    *("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter", "_reshape_alias"),
    *("resize_", "resize_as_", "set_", "share_memory_"),
    *("squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_"),
    *("detach_", "requires_grad_", "retain_grad", "register_hook"),
}
# What Dynamo asserts of sizes that depend on data.
_SIZE_CHECKS = ("_assert_scalar", "_check", "sym_constrain_range", "sym_constrain_range_for_size")
_HELD = "_dynamo_static_input_type"
_VIEW_ATTRIBUTES = ("T", "mT", "shape")


def example_of(node: fx.Node) -> Any:
    """Dynamo's fake value. An in-place op such as `t_` may have changed it afterwards."""
    return node.meta.get("example_value")


def name_of(node: fx.Node) -> str:
    target: Any = node.target
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target)
    return str(getattr(target, "__name__", target))


def inner_nodes(node: fx.Node) -> list[fx.Node]:
    """Those of a loop's body or of a branch, at any depth."""
    return [inner for graph in subgraphs(node) for inner in all_nodes(graph)]


def leaves(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def rebuild(template: Any, items: Iterator[Any]) -> Any:
    """The inverse of `leaves`. Unlike a pytree, it looks into `torch.Size`."""
    if not isinstance(template, tuple | list):
        return next(items)
    kind: Any = type(template)
    return getattr(kind, "_make", kind)([rebuild(item, items) for item in template])


def substitute(argument: Any, values: Mapping[fx.Node, Any]) -> Any:
    if isinstance(argument, fx.Node):
        return values[argument]
    if isinstance(argument, list):  # FX's own lists and dicts are immutable.
        return [substitute(item, values) for item in argument]
    if isinstance(argument, dict):
        return {key: substitute(item, values) for key, item in argument.items()}
    return fx.node.map_arg(argument, values.__getitem__)


def evaluate(node: fx.Node, values: Mapping[fx.Node, Any], stand_in: Any = None) -> Any:
    target: Any = stand_in or node.target
    args = [substitute(argument, values) for argument in node.args]
    kwargs = substitute(node.kwargs, values)
    if node.op == "call_function":
        return target(*args, **kwargs)
    if node.op == "call_method":
        return getattr(args[0], target)(*args[1:], **kwargs)
    attribute = operator.attrgetter(target)(node.graph.owning_module)
    return attribute if node.op == "get_attr" else attribute(*args, **kwargs)


def known_at_entry(graph: fx.Graph) -> set[fx.Node]:
    """Constants and Python floats, which can be computed first so that they split no partition."""
    early = set()
    for node in graph.nodes:
        sources = node.all_input_nodes
        if node.op == "get_attr":
            early.add(node)
        elif node.op == "placeholder" or not isinstance(example_of(node), torch.SymFloat):
            continue
        elif node.target == "item":
            # Dynamo passes a float that varies as a tensor.
            if getattr(sources[0].meta.get("grapharg"), "pass_arg_as_tensor", False):
                early.add(node)
        elif _is_arithmetic(node) and all(n in early or n.op == "placeholder" for n in sources):
            early.add(node)
    return early


def is_tensor_code(node: fx.Node) -> bool:
    """Whether the node is one of PyTorch's ops or size arithmetic, and so may join a partition."""
    name = name_of(node).removeprefix("aten.").partition(".")[0]
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return why_opaque(node) is None and bool(tensors_in(example_of(node)))
    if name in _METADATA_OPS or not _is_pytorch_call(node):
        return False
    if name in _SIZE_CHECKS:
        return True
    if node.target is getattr:
        return node.args[1] in _VIEW_ATTRIBUTES
    if node.target is operator.setitem:
        return isinstance(fx.node.map_arg(node.args[0], example_of), torch.Tensor)
    results = leaves(example_of(node))
    if all(isinstance(result, _NUMBERS) for result in results):
        return node.target is torch.Size or name in _SIZE_QUERIES or _is_arithmetic(node)
    return all(isinstance(result, torch.Tensor) for result in results)


def why_opaque(node: fx.Node) -> str | None:
    """A reason for each node that computes tensors with code that no partition can hold."""
    if not tensors_in(example_of(node)):
        return None
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        is_spelt_out = node.target is torch.ops.higher_order.flex_attention
        if not is_spelt_out and rule_key(f"higher_order::{node.target.name()}") not in RULES:
            return "this higher-order op is not supported"
        reasons = (why_opaque(inner) for inner in inner_nodes(node) if inner.op.startswith("call"))
        return next((f"of an op inside it, {reason}" for reason in reasons if reason), None)
    if not _is_pytorch_call(node) and not _module_of(node).startswith("torch"):
        return "it is not one of PyTorch's ops"
    return None


def is_weight(node: fx.Node) -> bool:
    """Whether the node is a parameter or a module's tensor, of fixed shape. Only a hint."""
    example = example_of(node)
    is_held = _HELD in node.meta.get("tensor_dict", ())
    return (
        node.op == "placeholder"
        and (is_held or isinstance(example, torch.nn.Parameter))
        and all(isinstance(size, int) for size in example.shape)
    )


def mark_weight(placeholder: fx.Node, example: torch.Tensor) -> None:
    placeholder.meta.update(example_value=example, tensor_dict={_HELD: "unguarded"})


def _module_of(node: fx.Node) -> str:
    target: Any = node.target
    owner = getattr(target, "__objclass__", target)
    return getattr(owner, "__module__", None) or ""


def _is_pytorch_call(node: fx.Node) -> bool:
    if node.op == "call_method":
        return isinstance(fx.node.map_arg(node.args[0], example_of), torch.Tensor)
    if node.op != "call_function":
        return False
    module = _module_of(node)
    is_torch = module.partition(".")[0] == "torch" and not module.startswith(_MACHINERY_MODULES)
    return is_torch or module in _ARITHMETIC_MODULES


def _is_arithmetic(node: fx.Node) -> bool:
    operands = leaves([example_of(source) for source in node.all_input_nodes])
    is_pure = _module_of(node) in _ARITHMETIC_MODULES or name_of(node).startswith(("sym_", "_sym_"))
    return is_pure and all(isinstance(operand, _NUMBERS) for operand in operands)
