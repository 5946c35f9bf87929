"""Makes an exported graph functional and reduces it to the ops that have rules."""

import copy
import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from lowering.capture import origin
from lowering.capture.origin import Origin
from lowering.capture.trace import failure
from lowering.capture.training import named_arguments

aten = torch.ops.aten

# PyTorch has decompositions for these, which export leaves out because they are Core ATen.
_ALSO_DECOMPOSED = (
    aten._native_batch_norm_legit.no_stats,
    aten.native_group_norm.default,
    aten.native_layer_norm.default,
    aten.grid_sampler_2d.default,
)


def _batch_norm_arguments(arguments: dict[str, Any]) -> tuple[Any, ...]:
    tensors = ("input", "weight", "bias", "running_mean", "running_var")
    return (
        *(arguments[name] for name in tensors),
        False,
        arguments["momentum"],
        arguments["eps"],
        False,
    )


def _same_arguments(arguments: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(arguments.values())


# Ops with extra results, and the op that gives just the first. Functionalization always expands
# batch_norm, so it cannot be kept the way the other composites are.
_FIRST_RESULT: dict[Any, tuple[Any, Callable[[dict[str, Any]], tuple[Any, ...]]]] = {
    aten._native_batch_norm_legit_no_training.default: (
        aten.batch_norm.default,
        _batch_norm_arguments,
    ),
    aten.max_pool2d_with_indices.default: (aten.max_pool2d.default, _same_arguments),
    aten.max_pool3d_with_indices.default: (aten.max_pool3d.default, _same_arguments),
}


def decompose(program: ExportedProgram, keep: Collection[str]) -> ExportedProgram:
    """A new program that shares the weights. Its nodes know their `Origin`."""
    table = torch.export.default_decompositions().materialize()
    table.update(torch._decomp.get_decompositions(_ALSO_DECOMPOSED))
    table = {op: function for op, function in table.items() if str(op) not in keep}
    # Decomposing appends to the program's guards.
    program = copy.copy(program)
    program._guards_code = list(program._guards_code)
    try:
        result = program.run_decompositions(table)
    except Exception as error:
        raise failure("the exported graph could not be decomposed", error) from error
    _record_origins(program.graph, result.graph)
    for node in list(result.graph.nodes):
        node.meta.pop("tensor_meta", None)
        if node.target in _FIRST_RESULT:
            _drop_extra_results(node)
        elif node.target is aten.as_strided.default:
            # torch-mlir would rewrite this one from the example's strides.
            node.target = aten.as_strided_copy.default
    return result


def _record_origins(before: fx.Graph, after: fx.Graph) -> None:
    sources = {node.name: node for node in before.nodes if node.op == "call_function"}
    for node in after.nodes:
        names = [source.name for source in node.meta.get("from_node") or ()]
        source = next((sources[name] for name in names if name in sources), node)
        # Ops inlined from a `no_grad` or `autocast` block keep their own, finer, source lines.
        is_block = isinstance(source.target, torch._ops.HigherOrderOperator)
        node.meta.pop(origin.KEY, None)
        node.meta[origin.KEY] = Origin.of(
            node if is_block or node.op != "call_function" else source
        )


def _drop_extra_results(node: fx.Node) -> None:
    users = list(node.users)
    if any(user.target is not operator.getitem or (user.args[1] and user.users) for user in users):
        return
    target, arguments = _FIRST_RESULT[node.target]
    node.args, node.kwargs = arguments(named_arguments(node)), {}
    node.target = target
    node.meta["val"] = node.meta["val"][0]
    for user in users:
        user.replace_all_uses_with(node)
        node.graph.erase_node(user)
