"""ONNX Runtime's static quantization of an ONNX model, which both int8 peers run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

_PRODUCTS = ("Conv", "Gemm", "MatMul")
# What the x86 quantizer also keeps in 8 bits between convolutions.
_BETWEEN_CONVOLUTIONS = (
    *("Relu", "Clip", "Add", "Concat", "Pad", "Flatten", "Reshape"),
    *("MaxPool", "AveragePool", "GlobalAveragePool"),
)


class _Example(quantization.CalibrationDataReader):
    def __init__(self, feed: Mapping[str, np.ndarray]) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> Any:
        return next(self._feeds, None)


def write_forms(path: Path, arrays: list[np.ndarray]) -> list[Path]:
    """Writes QDQ models with u8 activations, and s8 weights with a scale for each channel.

    They quantize the same layers. The results of linear layers and resizes are floats in one and
    8-bit in the other, since which is faster depends on the engine and the model.
    """
    prepared = path.with_name("prepared.onnx")
    onnx.save(onnx.load(path), path)  # The pre-processing loses weights that are in another file.
    # Every shape is static, and known to ONNX's own inference.
    quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
    graph = onnx.load(prepared).graph
    feed = {value.name: array for value, array in zip(graph.input, arrays, strict=True)}
    forms = {
        "floats": (_BETWEEN_CONVOLUTIONS, ["MatMul", "Gemm"]),
        "bytes": ((*_BETWEEN_CONVOLUTIONS, "Resize"), []),
    }
    for name, (carried, with_float_results) in forms.items():
        nodes = _choose_nodes(graph, carried)
        quantization.quantize_static(
            prepared,
            path.with_stem(name),
            _Example(feed),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": with_float_results},
        )
    return [path.with_stem(name) for name in forms]


def _choose_nodes(graph: onnx.GraphProto, carried: tuple[str, ...]) -> list[onnx.NodeProto]:
    """The products with a weight, and the `carried` ops that read only convolutions' results."""
    weights = {"", *(tensor.name for tensor in graph.initializer)}
    chosen, images = [], set()
    for node in graph.node:
        is_product = node.op_type in _PRODUCTS and node.input[1] in weights
        is_carried = node.op_type in carried and set(node.input) - weights <= images
        if is_product or is_carried:
            chosen.append(node)
        if is_carried or node.op_type == "Conv":
            images.update(node.output)
    return chosen
