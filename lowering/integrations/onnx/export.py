"""`lowering.to_onnx`: PyTorch's ONNX exporter, taught `loop_for`."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_leaves

from lowering.capture.composites import markers
from lowering.capture.graphs import editing
from lowering.capture.graphs.training import check_inference_mode
from lowering.capture.sizes import declared, exploration
from lowering.capture.tracing.trace import as_module, failure, opened, quietly, trace
from lowering.errors import ToolError, UnsupportedError
from lowering.loops.op import LOOP_FOR
from lowering.program.source import as_call
from lowering.support.imports import large_imports
from lowering.support.notices import warn

if TYPE_CHECKING:
    from torch.onnx import ONNXProgram


def to_onnx(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
) -> "ONNXProgram":
    """Exports a model as PyTorch's `ONNXProgram`, in which each `loop_for` is a `Loop`.

    Args:
        model: As for `export`, like `args`, `kwargs` and `dynamic_shapes`.

    Example:
        >>> lowering.to_onnx(model, (x,)).save("model.onnx")
    """
    if importlib.util.find_spec("onnxscript") is None:
        raise ToolError("to_onnx needs onnx and onnxscript; install 'torch-lowering[onnx]'")
    with large_imports():
        from lowering.integrations.onnx.loops import write_loop

    args, kwargs = as_call(model, args, kwargs)
    sizes = {n for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) for n in x.shape}
    if dynamic_shapes is True and sizes & {0, 1}:
        warn("the ONNX file keeps a size fixed if it is 0 or 1 in the example; give 2 or more")
    with quietly():
        model = opened(model)
        if dynamic_shapes is True and declared.read(model, args, kwargs, True):
            example = tuple(args or ()), dict(kwargs or {})
            dynamic_shapes = declared.spelt_out(as_module(model), example, True)
        _refuse_branches_on_sizes(model, args, kwargs, dynamic_shapes)
        program = editing.flat_copy(trace(model, args, kwargs, dynamic_shapes or None).program)
        check_inference_mode(program.graph_module)
        for node in filter(markers.is_marker, list(editing.all_nodes(program.graph_module))):
            node.graph.erase_node(node)
        editing.finish_editing(program)
        translations: Any = {LOOP_FOR: write_loop}
        try:
            converted = torch.onnx.export(
                program, custom_translation_table=translations, verbose=False
            )
        except torch.onnx.OnnxExporterError as error:
            cause: Any = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            raise failure("the model could not be written as ONNX", cause) from error
    assert converted is not None
    graphs: list[Any] = [converted.model.graph, *converted.model.functions.values()]
    for graph in graphs:
        for each in graph.all_nodes():
            each.metadata_props.pop("pkg.torch.onnx.stack_trace", None)  # It names local folders.
    return converted


def _refuse_branches_on_sizes(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> None:
    """The file has one graph, and checks no call."""
    wanted = declared.read(model, args, kwargs, dynamic_shapes)
    if wanted is None or not wanted.entries:
        return
    explored = exploration.explore(wanted, lambda: trace(model, args, kwargs, None), lambda *_: 0)
    for branch in explored.leading_away_from(explored.variants[0]):
        if not branch.shapes_an_op:
            raise UnsupportedError(
                f"{branch.asker} takes another way where {wanted.spell(branch.condition)}, and an "
                "ONNX file holds only one; narrow the range in dynamic_shapes, or use torch.cond"
            )
