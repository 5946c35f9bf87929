"""The engines that are compared: how each builds a model, and how it then runs it.

An engine's `build` writes files, and its `load` opens them in another process, so that the memory
of a loaded model can be measured apart from its compiler's. Each imports its library on first use.
"""

import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from bench.measure import THREADS

Inputs = tuple[torch.Tensor, ...]
Call = Callable[[], Any]  # Returns a tensor or an array.

OURS = "lowering"
INLINED = "inlined"
PEERS = ("eager", "inductor", "onnxruntime", "openvino")


@dataclass(frozen=True)
class Live:
    """An engine that runs the model in the process that holds it."""

    title: str
    start: Callable[[nn.Module, Inputs, Path], Call]


@dataclass(frozen=True)
class Saved:
    """An engine that runs the model from files."""

    title: str
    library: str
    build: Callable[[nn.Module, Inputs, Path], None]
    load: Callable[[Inputs, Path], Call]


def turn_off_telemetry() -> None:
    """Must come before the libraries are imported."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    # OpenVINO takes a stub of its own where this import fails.
    sys.modules["openvino_telemetry"] = None


def _start_eager(model: nn.Module, inputs: Inputs, _: Path) -> Call:
    return lambda: model(*inputs)


def _start_inductor(model: nn.Module, inputs: Inputs, folder: Path) -> Call:
    # Inductor keeps its precompiled headers in the temporary folder, apart from this cache.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    from torch._inductor import config

    config.freezing = True
    compiled = torch.compile(model, dynamic=False)
    return lambda: compiled(*inputs)


def _build_ours(model: nn.Module, inputs: Inputs, folder: Path, **options: Any) -> None:
    import lowering

    # No system compiler may help, and no earlier compile.
    with mock.patch.dict(os.environ, PATH=str(folder), LOWERING_CACHE_DIR=str(folder)):
        lowering.compile(model, inputs, threads=THREADS, **options).save(folder / "model")


def _load_ours(inputs: Inputs, folder: Path) -> Call:
    import lowering

    return functools.partial(lowering.load(folder / "model", threads=THREADS), *inputs)


def _build_onnx(model: nn.Module, inputs: Inputs, folder: Path) -> None:
    torch.onnx.export(model, inputs, folder / "model.onnx", dynamo=True, verbose=False)


def _load_onnxruntime(inputs: Inputs, folder: Path) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    feed = {spec.name: x.numpy() for spec, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def _load_openvino(inputs: Inputs, folder: Path) -> Call:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    compiled = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)
    request, arrays = compiled.create_infer_request(), [x.numpy() for x in inputs]
    # Sharing spares it both copies, though its next call then overwrites the result.
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


ENGINES: dict[str, Live | Saved] = {
    OURS: Saved("lowering", "lowering.execution.loaded", _build_ours, _load_ours),
    INLINED: Saved(
        "preserve=[]",
        "lowering.execution.loaded",
        functools.partial(_build_ours, preserve=[]),
        _load_ours,
    ),
    "eager": Live("Eager", _start_eager),
    "inductor": Live("Inductor", _start_inductor),
    "onnxruntime": Saved("ONNX Runtime", "onnxruntime", _build_onnx, _load_onnxruntime),
    "openvino": Saved("OpenVINO", "openvino", _build_onnx, _load_openvino),
}
