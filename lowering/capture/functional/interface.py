"""Gives a decomposed graph its final arguments and results, and describes them."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from lowering.calling import containers, structure, symbolic
from lowering.calling.sharing import Sharing
from lowering.calling.signature import Leaf, Signature, SymbolicSize, TensorSpec
from lowering.capture.functional.writes import MUTATIONS, Writes
from lowering.capture.graphs import editing
from lowering.capture.objects.assignments import fits
from lowering.capture.tracing.trace import Traced
from lowering.errors import UnsupportedError
from lowering.program import origin
from lowering.program.origin import Origin

_WEIGHT_KINDS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_NUMBER_DTYPES = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}
_NEW_VALUE = "lowering_new_value"
UPDATES = "lowering_updates"
_WRITES = (
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "scatter",
    "select_scatter",
    "slice_scatter",
)
_RESHAPES = ("_unsafe_view", "alias", "squeeze", "unsqueeze", "view")
_PLAIN = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class Interface:
    weights: dict[str, torch.Tensor]
    inputs: list[Any]  # A fake tensor or a constant for each leaf of the model's arguments.
    outputs: list[Any]  # The same for its results, which may also be symbolic numbers.
    written: tuple[int, ...]  # Positions among the tensor inputs.
    state: tuple[str, ...]  # The last weights.
    sharing: Sharing | None


def extract(program: ExportedProgram, writes: Writes) -> Interface:
    """Edits the graph to take distinct weights, then tensor inputs, and to return the outputs
    that are not known otherwise, then the new values of the inputs and weights that it writes to.
    """
    _hold_new_values(program)
    weights: dict[str, torch.Tensor] = {}
    holders: dict[Any, fx.Node] = {}
    inputs: list[Any] = []
    stored = {**program.state_dict, **program.constants}
    placeholders = program.graph.find_nodes(op="placeholder")
    tensor_inputs: list[fx.Node] = []
    state: dict[str, fx.Node] = {}
    for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
        value = node.meta.get("val")
        if spec.kind in _WEIGHT_KINDS and _NEW_VALUE in node.meta:
            assert spec.target is not None
            name = writes.names.get(spec.target, spec.target)
            state[name], node.meta[origin.KEY] = node, Origin(name)
            weights[name] = stored[spec.target].detach()
        elif spec.kind in _WEIGHT_KINDS:
            assert spec.target is not None
            tensor = stored[spec.target]
            if not tensor.is_cpu:
                raise UnsupportedError(
                    f"the weight '{spec.target}' is on {tensor.device}; move the model to the cpu"
                )
            holder = holders.setdefault(_identity(tensor), node)
            if holder is node:
                weights[spec.target] = tensor.detach()
                node.meta[origin.KEY] = Origin(spec.target)
            else:
                node.replace_all_uses_with(holder)
                program.graph.erase_node(node)
        elif spec.kind == InputKind.USER_INPUT and isinstance(value, torch.Tensor | torch.SymInt):
            inputs.append(value)
            tensor_inputs.append(node)
        elif spec.kind == InputKind.USER_INPUT and isinstance(value, _PLAIN):
            inputs.append(value)
            _replace_by_constant(node, value)
        elif spec.kind == InputKind.TOKEN:
            effects = ", ".join(Origin.of(user).op + Origin.of(user).place for user in node.users)
            raise UnsupportedError(f"ops with side effects are not supported: {effects}")
        else:
            raise UnsupportedError(
                f"the input '{node.name}' is a {type(value).__name__}; only tensors and fixed "
                "None, bool, int, float and str values are supported"
            )
    following = tensor_inputs[0] if tensor_inputs else _first_op(program.graph)
    for name, node in state.items():
        following.prepend(node)
        weights[name] = weights.pop(name)
    written = tuple(i for i, node in enumerate(tensor_inputs) if _NEW_VALUE in node.meta)
    same = {leaf: written.index(i) for leaf, i in writes.returned_inputs.items() if i in written}
    outputs = _trim_outputs(program, same, [*(tensor_inputs[i] for i in written), *state.values()])
    return Interface(weights, inputs, outputs, written, tuple(state), writes.sharing(written))


def _first_op(graph: fx.Graph) -> fx.Node:
    return next(node for node in graph.nodes if node.op != "placeholder")


def _hold_new_values(program: ExportedProgram) -> None:
    """Notes on each written placeholder which result is its new value."""
    signature = program.graph_signature
    positions = {s.target: i for i, s in enumerate(signature.output_specs) if s.kind in MUTATIONS}
    placeholders = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(signature.input_specs, placeholders, strict=True):
        if (position := positions.pop(spec.target or node.name, None)) is not None:
            node.meta[_NEW_VALUE] = position
    if positions:
        raise UnsupportedError(f"the model writes to {list(positions)}, which it does not hold")


def _identity(tensor: torch.Tensor) -> Any:
    if tensor.layout != torch.strided or not tensor.numel():
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _replace_by_constant(node: fx.Node, value: Any) -> None:
    for user in list(node.users):
        user.args = fx.node.map_arg(user.args, lambda arg: value if arg is node else arg)
        user.kwargs = fx.node.map_arg(user.kwargs, lambda arg: value if arg is node else arg)
    node.graph.erase_node(node)


def _trim_outputs(
    program: ExportedProgram, same: Mapping[int, int], written: list[fx.Node]
) -> list[Any]:
    """`same` has the leaves of the output that are written inputs, and their index in `written`."""
    output = program.graph.output_node()
    values: list[Any] = []
    kept = []
    results: Any = output.args[0]
    for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT and len(values) in same:
            values.append(Leaf("written", same[len(values)]))
        elif spec.kind == OutputKind.USER_OUTPUT:
            values.append(result.meta.get("val") if isinstance(result, fx.Node) else result)
            if not isinstance(values[-1], _PLAIN):
                kept.append(result)
    for node in written:
        kept.append(results[node.meta[_NEW_VALUE]])
        mark_updates(kept[-1])
        old, new = node.meta["val"], kept[-1].meta["val"]
        if not fits(new, old):
            raise UnsupportedError(
                f"the exported program replaces '{Origin.of(node).node}' with a tensor of another "
                "shape or dtype; pass the module, or a program before run_decompositions"
            )
    output.args = (tuple(kept),)
    return values


def mark_updates(new_value: fx.Node) -> None:
    """Marks the writes that lead to it, those into views too."""
    pending = [new_value]
    while pending:
        node = pending.pop()
        name = getattr(editing.packet(node), "__name__", "")
        if (name.startswith(_WRITES) or name in _RESHAPES) and UPDATES not in node.meta:
            node.meta[UPDATES] = True
            pending += node.all_input_nodes[: 2 if name.endswith("_scatter") else 1]


def describe(traced: Traced, interface: Interface) -> Signature:
    """All but the ranges and guards."""
    call = traced.program.module_call_graph[0].signature
    assert call is not None
    by_position, by_keyword = containers.structure_of(call.in_spec).children
    positional, defaults = _parameters(traced, len(by_position.children))
    arguments = {
        **dict(zip(positional, by_position.children, strict=False)),
        **dict(zip(by_keyword.context, by_keyword.children, strict=True)),
    }
    names = [leaf for name, spec in arguments.items() for leaf in structure.leaf_names(spec, name)]
    leaves = dict(zip(names, interface.inputs, strict=True))
    returned = containers.structure_of(call.out_spec)
    state = [interface.weights[name] for name in interface.state]
    return Signature(
        inputs=_specs(names, interface.inputs),
        outputs=_specs(structure.leaf_names(returned, "output"), interface.outputs),
        positional=positional,
        arguments=arguments,
        # A default stands in for an argument only if export saw that very value.
        defaults={
            name: value
            for name, value in defaults.items()
            if name not in arguments or (name in leaves and _is_same(leaves[name], value))
        },
        input_leaves=tuple(map(_leaf, interface.inputs)),
        output_structure=returned,
        output_leaves=tuple(map(_leaf, interface.outputs)),
        ranges={},
        guards=(),
        written=interface.written,
        state=_specs(list(interface.state), state),
        sharing=interface.sharing,
        returned_caches={
            positional[key] if isinstance(key, int) else key: index
            for key, index in traced.assignments.returned.items()
        },
        edits=tuple(edit.named(positional) for edit in traced.assignments.edits),
    )


def _is_same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and bool(a == b)


def _parameters(traced: Traced, count: int) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names that positions bind to, and the plain defaults."""
    if traced.module is None:
        call = traced.program.module_call_graph[0].signature
        recorded = call.forward_arg_names if call else None
        return tuple((recorded or [f"args[{i}]" for i in range(count)])[:count]), {}
    names, defaults = [], {}
    for parameter in inspect.signature(traced.module.forward).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(parameter.name)
        elif parameter.kind == parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}[{i}]" for i in range(count - len(names))]
        if type(parameter.default) in _PLAIN:
            defaults[parameter.name] = parameter.default
    return tuple(names), defaults


def _leaf(value: Any) -> Leaf:
    if isinstance(value, Leaf):
        return value
    if isinstance(value, _PLAIN):
        return Leaf("constant", value)
    return Leaf("tensor" if isinstance(value, torch.Tensor) else "number")


def _specs(names: list[str], values: list[Any]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name, value.dtype, described(value.shape))
        if isinstance(value, torch.Tensor)
        else TensorSpec(name, _NUMBER_DTYPES[type(value)], ())
        for name, value in zip(names, values, strict=True)
        if not isinstance(value, (*_PLAIN, Leaf))
    )


def described(shape: Iterable[Any]) -> tuple[int | SymbolicSize, ...]:
    exprs = (size.node.expr if isinstance(size, torch.SymInt) else size for size in shape)
    return tuple(_symbolic(x) if getattr(x, "free_symbols", ()) else int(x) for x in exprs)


def _symbolic(expr: Any) -> SymbolicSize:
    form = symbolic.linear_form(expr)
    linear = None if form is None else (str(form[0]), form[1], form[2])
    return SymbolicSize(symbolic.to_formula(expr), linear)
