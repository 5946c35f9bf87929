"""Names each value of a graph by how it is computed, to tell that two traces compute the same."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from lowering.capture.graphs import editing, memory

aten = torch.ops.aten

_SAME_VALUES = (aten.alias, aten.clone, aten.contiguous, aten.detach, aten.detach_)
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
# These take only the dtype of the argument at this position.
_TAKE_A_DTYPE = {
    aten.type_as: 1,
    **dict.fromkeys((aten.new_empty, aten.new_full, aten.new_ones, aten.new_zeros), 0),
}


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def of_tensor(tensor: torch.Tensor) -> str:
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        dense = tensor.detach().to_dense().resolve_conj().resolve_neg().cpu()
        data = dense.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)
        return digest(tensor.dtype, tensor.shape, hashlib.sha256(data.numpy().data).digest())


def arguments(node: fx.Node) -> tuple[Any, ...]:
    """Its positional ones, with a dtype in place of a tensor that is there only for that."""
    position = _TAKE_A_DTYPE.get(editing.packet(node))
    args: Any = node.args
    return tuple(x.meta["val"].dtype if i == position else x for i, x in enumerate(args))


def operands(node: fx.Node) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.map_arg((arguments(node), node.kwargs), found.append)
    return found


class Digests:
    """Of the values that `nodes` leave behind. `given` names a node, or leaves that to its op."""

    def __init__(self, nodes: Sequence[fx.Node], given: Callable[[fx.Node], Any]) -> None:
        self._given, self._owners = given, memory.owners(nodes)
        self._names: dict[fx.Node, str] = {}
        self._writes: dict[fx.Node, str] = {}
        self.written = {self._owner(x) for node in nodes for x in memory.written_by(node)}
        for node in nodes:
            self._names[node] = self._name(node)
            for target in memory.written_by(node):
                self._writes[self._owner(target)] = self._names[node]

    def __getitem__(self, node: fx.Node) -> str:
        name = self._names[node] if node in self._names else self._name(node)
        last_write = self._writes.get(self._owner(node))
        return name if last_write is None else digest(name, last_write)

    def _owner(self, node: fx.Node) -> fx.Node:
        return self._owners.get(node, node)

    def _name(self, node: fx.Node) -> str:
        if (given := self._given(node)) is not None:
            return digest(given)
        if node.op == "get_attr":
            module = node.graph.owning_module.get_submodule(str(node.target))  # type: ignore[union-attr]
            return of_graph(module.graph, {})  # type: ignore[arg-type]
        target = node.target
        # Whether an op makes a view or a copy shows only through a write.
        if self.written.isdisjoint(map(self._owner, [node, *node.all_input_nodes[:1]])):
            if editing.packet(node) in _SAME_VALUES:
                return self[node.all_input_nodes[0]]
            target = aten.reshape.default if target in _RESHAPES else target
        return digest(str(target), fx.map_arg((arguments(node), node.kwargs), self.__getitem__))


def of_graph(graph: fx.Graph, names: Mapping[fx.Node, Any]) -> str:
    """Of its results and its writes. A placeholder that has no name is known by its position."""
    positions = {node: index for index, node in enumerate(graph.find_nodes(op="placeholder"))}

    def given(node: fx.Node) -> Any:
        value = node.meta.get("val")
        if node.op == "get_attr" and isinstance(value, torch.Tensor):
            return of_tensor(getattr(graph.owning_module, str(node.target)))
        return names.get(node, positions.get(node))

    found = Digests(list(graph.nodes), given)
    written = sorted(found[node] for node in positions if node in found.written)
    return digest(found[graph.output_node()], written)


def placeholder_names(program: ExportedProgram, paths: Mapping[int, str]) -> dict[fx.Node, Any]:
    """What each stands for, whichever export of the model it is in."""
    names: dict[fx.Node, Any] = {}
    placeholders = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
        names[node] = spec.target or node.name
        tensor = program.constants.get(spec.target or "")
        if spec.kind == InputKind.CONSTANT_TENSOR and isinstance(tensor, torch.Tensor):
            names[node] = paths.get(id(tensor)) or of_tensor(tensor)
    return names


def size_names(nodes: Iterable[fx.Node], symbols: Mapping[Any, Any]) -> dict[fx.Node, str]:
    """The formula of each number that follows from the inputs' sizes and from `symbols`."""
    names = {}
    for node in nodes:
        if isinstance(value := node.meta.get("val"), torch.types.py_sym_types):
            expr, environment = value.node.expr, value.node.shape_env
            others = expr.free_symbols - symbols.keys()
            if not any(x not in environment.backed_var_to_val for x in others):
                names[node] = str(expr.xreplace(symbols))
    return names
