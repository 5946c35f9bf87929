"""A copy of an exported program to edit, with every op in one graph."""

import copy
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument

AUTOCAST_SWITCHES = (_enter_autocast, _exit_autocast)

# How many settings come before the graph in a block's arguments.
_BLOCKS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}


def flat_copy(program: ExportedProgram) -> ExportedProgram:
    """Shares the weights. Ops in `no_grad` and `autocast` blocks are inlined under their names."""
    graph = fx.Graph()
    root = program.graph_module
    results = _inline(root, graph, None)
    graph.output(results).meta = dict(program.graph.output_node().meta)
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)
    attributes = {n.target: n.meta.pop("attribute") for n in graph.find_nodes(op="get_attr")}
    program = copy.copy(program)
    program._graph_module = fx.GraphModule(attributes, graph)
    program._graph_module.meta.update(root.meta)
    program._graph_signature = copy.deepcopy(program.graph_signature)
    program._constants = dict(program.constants)
    # Decomposing appends to the program's guards.
    program._guards_code = list(program._guards_code)
    return program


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


def finish_editing(program: ExportedProgram) -> None:
    """Brings the signature and the generated code up to date with the graph."""
    results: Any = program.graph.output_node().args[0]
    for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
        if isinstance(result, fx.Node):
            spec.arg = copy.copy(spec.arg)
            spec.arg.name = result.name
    program.graph_module.recompile()
