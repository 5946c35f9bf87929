"""`lowering.to_onnx`: PyTorch's ONNX exporter, taught `loop_for`."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from lowering.capture import markers, source
from lowering.capture.trace import failure, opened, quietly, trace
from lowering.capture.training import check_inference_mode
from lowering.errors import ToolError
from lowering.imports import import_large
from lowering.loops.op import LOOP_FOR

if TYPE_CHECKING:
    from torch.onnx import ONNXProgram


def to_onnx(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
) -> "ONNXProgram":
    """Exports a model to ONNX, with each `loop_for` as a `Loop`. The arguments are `export`'s.

    The result has `save(path)` and `model_proto`.
    """
    if importlib.util.find_spec("onnxscript") is None:
        raise ToolError("to_onnx needs onnx and onnxscript; install 'torch-lowering[onnx]'")
    write_loop = import_large("lowering.loops.onnx").write_loop

    with quietly():
        program = source.flat_copy(trace(opened(model), args, kwargs, dynamic_shapes).program)
        check_inference_mode(program.graph_module)
        for node in filter(markers.is_marker, list(source.all_nodes(program.graph_module))):
            node.graph.erase_node(node)
        source.finish_editing(program)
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
