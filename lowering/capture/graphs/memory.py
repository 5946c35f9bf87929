"""Which tensors of a graph share memory, and which nodes write to it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from lowering.capture.graphs.nodes import named_arguments
from lowering.errors import UnsupportedError
from lowering.program.origin import Origin

aten = torch.ops.aten

_MAY_COPY = (
    *(aten.contiguous, aten.flatten, aten.ravel, aten.reshape, aten.reshape_as),
    *(aten.resolve_conj, aten.resolve_neg, aten.to),
)
_HARMLESS = (aten.detach_.default, aten.requires_grad_.default)


def user_inputs(program: ExportedProgram) -> list[fx.Node]:
    """A placeholder for each leaf of the model's arguments."""
    specs = program.graph_signature.input_specs
    placeholders = zip(specs, program.graph.find_nodes(op="placeholder"), strict=True)
    return [node for spec, node in placeholders if spec.kind == InputKind.USER_INPUT]


def weights(program: ExportedProgram) -> Iterator[tuple[fx.Node, Any, torch.Tensor]]:
    stored = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    for spec, node in zip(specs, program.graph.find_nodes(op="placeholder"), strict=True):
        tensor = stored.get(spec.target or "")
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
            yield node, spec, tensor


def idle_copy(weight: fx.Node) -> list[fx.Node]:
    """The nodes of an assignment to it, if nothing else uses it."""
    chain = [weight]
    while len(chain[-1].users) == 1 and len(chain) < 3:
        chain += chain[-1].users
    is_copy = [x.target for x in chain[1:]] == [aten.detach.default, aten.copy_.default]
    return chain[1:] if is_copy and chain[2].args[0] is chain[1] and not chain[2].users else []


def _annotated(node: fx.Node, wanted: Callable[[Any], bool]) -> list[fx.Node]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    names = [a.name for a in node.target._schema.arguments if a.alias_info and wanted(a.alias_info)]
    values = pytree.tree_leaves([named_arguments(node)[name] for name in names])
    return [value for value in values if isinstance(value, fx.Node)]


def written_by(node: fx.Node) -> list[fx.Node]:
    if torch.Tag.inplace_view in getattr(node.target, "tags", ()):
        changed: Any = node.args[0]
        if changed.op == "placeholder" and node.target not in _HARMLESS:
            raise UnsupportedError(
                f"{Origin.op_name(node)}{Origin.of(node).place}: it changes the shape or strides "
                f"of '{changed.name}' in place; use the form without the underscore"
            )
        return []
    return declared_writes(node)


def declared_writes(node: fx.Node) -> list[fx.Node]:
    """The arguments whose elements or shape the op may change."""
    return _annotated(node, lambda alias: alias.is_write)


def viewed_by(node: fx.Node) -> list[fx.Node]:
    """The arguments whose memory the result may share. A few ops do so without declaring it."""
    if node.target is operator.getitem:
        return node.all_input_nodes
    own = memories(node)
    shared = [read for read in node.all_input_nodes if own & memories(read)]
    return shared + _annotated(node, lambda alias: True)


def memories(value: Any) -> set[int]:
    """Stands for the memory of each dense tensor in a container, or in a node's result.

    Two tensors share memory exactly if these meet. A number is reused once its memory is freed.
    """
    if isinstance(value, fx.Node):
        return memories(value.meta.get("val"))
    if not isinstance(value, torch.Tensor):
        leaves = pytree.tree_leaves(value)
        return set().union(*(memories(x) for x in leaves if isinstance(x, torch.Tensor | fx.Node)))
    while torch._C._functorch.is_functorch_wrapped_tensor(value):
        value = torch._C._functorch.get_unwrapped(value)
    return {value.untyped_storage()._cdata} if value.layout == torch.strided else set()


def owners(nodes: Iterable[fx.Node]) -> dict[fx.Node, fx.Node]:
    """For each node, the one that made its memory."""
    found: dict[fx.Node, fx.Node] = {}
    for node in nodes:
        found[node] = node
        for operand in viewed_by(node) if node.target is not aten.lift_fresh_copy.default else ():
            if _shares_memory(node, operand, found.get(operand, operand)):
                found[node] = found.get(operand, operand)
                break
    return found


def _shares_memory(view: fx.Node, operand: fx.Node, owner: fx.Node) -> bool:
    if getattr(view.target, "overloadpacket", None) not in _MAY_COPY:
        return True
    # Each use of a constant gets a fake tensor with a storage of its own.
    is_constant = owner.op == "get_attr" or owner.name.startswith("c_")
    is_alike = view.meta["val"].dtype == operand.meta["val"].dtype
    return bool(memories(view) & memories(operand)) or (is_constant and is_alike)


def needed(
    nodes: Sequence[fx.Node],
    results: Iterable[fx.Node],
    operands: Callable[[fx.Node], Iterable[fx.Node]] = lambda node: node.all_input_nodes,
) -> list[fx.Node]:
    """Those of `nodes` that the results depend on, through their operands or through a write."""
    owner, found = owners(nodes), set(results)
    read = {owner.get(node, node) for node in found}
    for node in reversed(nodes):
        if node in found or any(owner.get(x, x) in read for x in written_by(node)):
            found |= {node, *operands(node)}
            read |= {owner.get(x, x) for x in operands(node)}
    return [node for node in nodes if node in found]
