"""A copy of an exported program to edit, with subgraphs only for control flow."""

import copy
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument

from lowering.program.origin import Origin

AUTOCAST_SWITCHES = (_enter_autocast, _exit_autocast)

# How many settings come before the graph in a block's arguments.
_BLOCKS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}


def graph_modules(root: torch.nn.Module) -> list[fx.GraphModule]:
    """`root`, and the subgraphs of its higher-order ops at any depth."""
    return [module for module in root.modules() if isinstance(module, fx.GraphModule)]


def subgraphs(node: fx.Node) -> list[fx.GraphModule]:
    names = [str(source.target) for source in node.all_input_nodes if source.op == "get_attr"]
    held = [operator.attrgetter(name)(node.graph.owning_module) for name in names]
    return [module for module in held if isinstance(module, fx.GraphModule)]


def all_nodes(module: fx.GraphModule) -> Iterator[fx.Node]:
    """In order, each followed by the nodes of its subgraphs."""
    for node in list(module.graph.nodes):
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def packet(node: fx.Node) -> Any:
    """The op that a node calls, whatever the overload."""
    return getattr(node.target, "overloadpacket", None)


def flat_copy(program: ExportedProgram, prefix: str = "") -> ExportedProgram:
    """Shares the weights. Ops in `no_grad` and `autocast` blocks are inlined under their names.

    The nodes of a subgraph get its name as a prefix, so that no two nodes have one name. All
    but the program's placeholders get `prefix` too.
    """
    root = program.graph_module
    program = copy.copy(program)
    program._graph_module = _copy(root, prefix=prefix)
    program._graph_module.meta.update(root.meta)
    program._graph_signature = copy.deepcopy(program.graph_signature)
    program._constants = dict(program.constants)
    # Decomposing appends to the program's guards.
    program._guards_code = list(program._guards_code)
    _lift_constants(program)
    return program


def _lift_constants(program: ExportedProgram) -> None:
    """Export leaves a tensor that a branch makes from Python numbers where decomposing fails."""
    for module in graph_modules(program.graph_module)[1:]:
        for node in module.graph.find_nodes(op="get_attr"):
            if isinstance(tensor := operator.attrgetter(node.target)(module), torch.Tensor):
                constant = add_constant(program, node.name, tensor, node.meta["val"])
                node.replace_all_uses_with(passed_to(module.graph, constant))
                module.graph.erase_node(node)
        module._buffers.clear()


def _copy(
    module: fx.GraphModule, holder: fx.Node | None = None, prefix: str = ""
) -> fx.GraphModule:
    graph = fx.Graph()
    graph.output(_inline(module, graph, None)).meta = dict(module.graph.output_node().meta)
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)
    for node in graph.nodes if prefix else ():
        if node.op != "placeholder":
            node._rename(f"{prefix}{node.name}")
    if holder is not None:
        for node in graph.nodes:
            node._rename(f"{holder.name}_{node.name}")
            if node.op == "call_function":
                Origin.inherit(node, next(iter(holder.users)))
    attributes = {}
    for node in graph.find_nodes(op="get_attr"):
        attribute = node.meta.pop("attribute")
        if isinstance(attribute, fx.GraphModule):
            attribute, node.target = _copy(attribute, node), node.name
        attributes[node.target] = attribute
    return fx.GraphModule(attributes, graph)


def _inline(module: fx.GraphModule, graph: fx.Graph, inputs: Sequence[Any] | None) -> Any:
    values: dict[fx.Node, Any] = {}
    if inputs is not None:
        values.update(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in module.graph.nodes:
        args: Any = fx.map_arg(node.args, values.__getitem__)
        is_block = isinstance(node.target, torch._ops.HigherOrderOperator)
        if node.op == "output":
            return args[0]
        if is_block and (count := _BLOCKS.get(node.target.__name__)):
            mode = graph.call_function(_enter_autocast, args[:count]) if count > 1 else None
            values[node] = _inline(args[count].meta["attribute"], graph, args[count + 1 :])
            if mode is not None:
                graph.call_function(_exit_autocast, (mode,))
        elif node.target is operator.getitem and isinstance(args[0], tuple | list):
            values[node] = args[0][args[1]]
        elif node not in values:
            values[node] = copied = graph.node_copy(node, values.__getitem__)
            if node.op == "placeholder":
                copied.name = node.name  # Copying renames `input`, which shadows a built-in.
            elif node.op == "get_attr":
                copied.meta["attribute"] = operator.attrgetter(node.target)(module)
                copied.target = node.target if inputs is None else f"inlined_{copied.name}"


def add_constant(program: ExportedProgram, name: str, tensor: torch.Tensor, fake: Any) -> fx.Node:
    specs = program.graph_signature.input_specs
    placeholders = program.graph.find_nodes(op="placeholder")
    position = sum(spec.kind != InputKind.USER_INPUT for spec in specs)
    following = placeholders[position] if position < len(specs) else None
    with program.graph.inserting_before(following):
        node = program.graph.placeholder(f"c_{name}")
    node.target, node.meta["val"] = node.name, fake
    target = node.name.removeprefix("c_")
    specs.insert(position, InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), target))
    program.constants[target] = tensor
    return node


def passed_to(graph: fx.Graph, value: fx.Node) -> fx.Node:
    """`value` as an argument of a subgraph at any depth, which it becomes the last one of."""
    if graph is value.graph:
        return value
    owner = next(
        node
        for node in value.graph.nodes
        for subgraph in subgraphs(node)
        if graph.owning_module in graph_modules(subgraph)
    )
    *others, last = owner.args
    is_listed = isinstance(last, tuple | list)
    owner.args = (*others, (*last, value)) if is_listed else (*others, last, value)
    found = value
    for subgraph in subgraphs(owner):
        first_op = next(node for node in subgraph.graph.nodes if node.op != "placeholder")
        with subgraph.graph.inserting_before(first_op):
            argument = subgraph.graph.placeholder(value.name)
        argument.target, argument.meta["val"] = argument.name, value.meta["val"]
        if graph.owning_module in graph_modules(subgraph):
            found = argument
    return passed_to(graph, found)


def separate_operands(node: fx.Node) -> None:
    """Decomposing refuses a loop that is given one tensor twice, as a carry and for its size."""
    seen: set[fx.Node] = set()

    def distinct(operand: fx.Node) -> fx.Node:
        if operand not in seen or not isinstance(operand.meta.get("val"), torch.Tensor):
            seen.add(operand)
            return operand
        with node.graph.inserting_before(node):
            twin = node.graph.call_function(torch.ops.aten.clone.default, (operand,))
        Origin.of(node).stamp(twin, like=node)
        twin.meta["val"] = operand.meta["val"]
        return twin

    node.args = fx.map_arg(node.args, distinct)


def add_call(beside: fx.Node, target: Any, operand: fx.Node, *args: Any, **kwargs: Any) -> fx.Node:
    """A call at the graph's insertion point, with its fake value and the origin of `beside`."""
    node = beside.graph.call_function(target, (operand, *args), kwargs)
    node.meta["val"] = target(operand.meta["val"], *args, **kwargs)
    Origin.of(beside).stamp(node, like=beside)
    return node


def finish_editing(program: ExportedProgram) -> None:
    """Brings the signature and the generated code up to date with the graph."""
    results: Any = program.graph.output_node().args[0]
    for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
        if isinstance(result, fx.Node):
            spec.arg = copy.copy(spec.arg)
            spec.arg.name = result.name
    for module in graph_modules(program.graph_module):
        module.recompile()
