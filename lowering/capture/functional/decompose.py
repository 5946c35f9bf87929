"""Makes an exported graph functional and reduces it to the ops that have rules."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from lowering.capture import patches
from lowering.capture.decompositions import DECOMPOSITIONS
from lowering.capture.graphs import editing
from lowering.capture.graphs.nodes import named_arguments
from lowering.capture.tracing.trace import failure
from lowering.program import origin
from lowering.program.origin import Origin

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# PyTorch has decompositions for these, which export leaves out.
_ALSO_DECOMPOSED = (
    aten._batch_norm_no_update.default,
    aten._batch_norm_with_update_functional.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
    aten.batch_norm_backward.default,
    aten.dist.default,
    aten.grid_sampler_2d.default,
)

# Internal ops, and the public op that gives their first result from like-named arguments.
# Functionalization always expands batch_norm; the others come from programs in Core ATen.
_PUBLIC_FORMS: dict[Any, Any] = {
    aten._native_batch_norm_legit_no_training.default: aten.batch_norm.default,
    aten.native_layer_norm.default: aten.layer_norm.default,
    aten.native_group_norm.default: aten.group_norm.default,
    aten._softmax.default: aten.softmax.int,
    aten._log_softmax.default: aten.log_softmax.int,
    aten.grid_sampler_2d.default: aten.grid_sampler.default,
    aten.grid_sampler_3d.default: aten.grid_sampler.default,
    aten.max_pool2d_with_indices.default: aten.max_pool2d.default,
    aten.max_pool3d_with_indices.default: aten.max_pool3d.default,
}


def decompositions(keep: Collection[str]) -> dict[Any, Callable[..., Any]]:
    table = torch.export.default_decompositions().materialize()
    table.update(torch._decomp.get_decompositions(_ALSO_DECOMPOSED))
    table.update(DECOMPOSITIONS)
    return {op: function for op, function in table.items() if str(op) not in keep}


def run_decompositions(program: ExportedProgram, table: Mapping[Any, Any]) -> ExportedProgram:
    """`program` is a `editing.flat_copy`."""
    for node in filter(editing.subgraphs, editing.all_nodes(program.graph_module)):
        editing.separate_operands(node)
    editing.finish_editing(program)
    # PyTorch would build the model's containers and take them apart, which may reorder the results.
    returned = program.call_spec.out_spec
    _set_out_spec(program, pytree.tree_structure((0,) * returned.num_leaves))
    try:
        # This undoes the graph's own switch if a failure leaves an autocast block open.
        with (
            torch.autocast("cpu", enabled=torch.is_autocast_enabled("cpu")),
            patches.applied(patches.Stage.DECOMPOSE),
        ):
            result = program.run_decompositions(dict(table))
    except Exception as error:
        raise failure("the exported graph could not be decomposed", error) from error
    _set_out_spec(result, returned)
    return result


def _set_out_spec(program: ExportedProgram, spec: pytree.TreeSpec) -> None:
    root, *others = program.module_call_graph
    signature: Any = copy.copy(root.signature)
    signature.out_spec = spec
    program._module_call_graph = [dataclasses.replace(root, signature=signature), *others]


def decompose(
    program: ExportedProgram, table: Mapping[Any, Any], as_written: Collection[str]
) -> ExportedProgram:
    """A new program that shares the weights. Its nodes know their `Origin`.

    The ops in `as_written` are not turned into their public forms.
    """
    _expand_writes(program.graph_module)
    result = run_decompositions(program, {**table, aten.instance_norm.default: _expose_writes})
    record_origins(program.graph_module, result.graph_module)
    restore_public_forms(result.graph_module, as_written)
    return result


def restore_public_forms(module: fx.GraphModule, as_written: Collection[str]) -> None:
    for node in list(editing.all_nodes(module)):
        node.meta.pop("tensor_meta", None)
        if node.target in _PUBLIC_FORMS and str(node.target) not in as_written:
            _restore_public_form(node)
        elif node.target is aten.as_strided.default:
            # torch-mlir would rewrite this one from the example's strides.
            node.target = aten.as_strided_copy.default


def _expand_writes(module: fx.GraphModule) -> None:
    """Runs our decompositions of in-place ops first, since functionalization would hide them."""
    for node in editing.all_nodes(module):
        op: Any = node.target
        if (expand := DECOMPOSITIONS.get(op)) and op._schema.is_mutable:
            Origin.of(node).stamp(node, like=node)
            node.target = lambda *args, expand=expand, **kwargs: expand(*args, **kwargs)


def _expose_writes(x: torch.Tensor, *rest: Any) -> Any:
    """Expands an instance norm only if it updates its statistics, which its schema does not say."""
    _, _, running_mean, _, uses_input_statistics, *_ = rest
    if running_mean is None or not uses_input_statistics:
        return NotImplemented
    return aten.instance_norm.default._op_dk(_COMPOSITE, x, *rest)


def record_origins(before: fx.GraphModule, after: fx.GraphModule) -> None:
    sources = {node.name: node for node in editing.all_nodes(before) if node.op == "call_function"}

    def record(module: fx.GraphModule, around: fx.Node | None) -> None:
        for node in module.graph.nodes:
            names = [parent.name for parent in node.meta.get("from_node") or ()]
            parent = next((sources[name] for name in names if name in sources), around or node)
            if around is not None and parent.graph is before.graph:
                parent = around
            node.meta.pop(origin.KEY, None)
            node.meta[origin.KEY] = Origin.of(parent if node.op == "call_function" else node)
            for subgraph in editing.subgraphs(node):
                record(subgraph, node)

    record(after, None)


def _restore_public_form(node: fx.Node) -> None:
    if isinstance(node.meta["val"], tuple | list):
        items = list(node.users)
        if any(item.args[1] != 0 and item.users for item in items):
            return
        node.meta["val"] = node.meta["val"][0]
        for item in items:
            item.replace_all_uses_with(node)
            node.graph.erase_node(item)
    target = _PUBLIC_FORMS[node.target]
    given = {"training": False, "cudnn_enabled": False, **named_arguments(node)}
    given["num_groups"] = given.get("group")
    node.args = tuple(given.get(a.name, a.default_value) for a in target._schema.arguments)
    node.target, node.kwargs = target, {}
