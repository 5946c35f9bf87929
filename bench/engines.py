"""The engines that are compared: how each builds a model, and how it then runs it.

An engine's `build` writes files, and its `load` opens them in another process, so that the memory
of a loaded model can be measured apart from its compiler's. Each imports its library on first use.
"""

import dataclasses
import functools
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from bench.measure import THREADS, median_ms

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
    takes_float32: bool = False  # Whether it starts from the float32 model in any precision.
    remark: Callable[[], str] = str  # What a reader of its times should know.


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


def _build_qdq(
    load: Callable[[Inputs, Path], Call], model: nn.Module, inputs: Inputs, folder: Path
) -> None:
    """Keeps the quantized form that this engine runs faster."""
    from bench import qdq

    _build_onnx(model, inputs, folder)
    path = folder / "model.onnx"

    def time_form(form: Path) -> float:
        shutil.copyfile(form, path)
        return median_ms(load(inputs, folder))

    shutil.copyfile(min(qdq.write_forms(path, [x.numpy() for x in inputs]), key=time_form), path)


def _load_onnxruntime(inputs: Inputs, folder: Path, disabled: tuple[str, ...] = ()) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", options, ["CPUExecutionProvider"], disabled_optimizers=disabled
    )
    feed = {spec.name: x.numpy() for spec, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def _load_openvino(inputs: Inputs, folder: Path, precision: str = "f32") -> Call:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
    }
    compiled = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)
    request, arrays = compiled.create_infer_request(), [x.numpy() for x in inputs]
    # Sharing spares it both copies, though its next call then overwrites the result.
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


def _note_fallback(precision: str) -> str:
    import openvino

    capabilities = openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if {"bf16": "BF16", "f16": "FP16"}[precision] in capabilities:
        return ""
    return f"OpenVINO falls back from {precision} to f32 on this CPU."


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


def engines_for(precision: str) -> dict[str, Live | Saved]:
    """Those that compete in a precision of `precisions`, or in float32 if that is ""."""
    if not precision:
        return ENGINES
    chosen = {name: ENGINES[name] for name in (OURS, INLINED)}
    convert = functools.partial(dataclasses.replace, takes_float32=True)
    if precision in ("bf16", "f16"):
        openvino = convert(
            ENGINES["openvino"],
            load=functools.partial(_load_openvino, precision=precision),
            remark=functools.partial(_note_fallback, precision),
        )
        return (
            chosen
            | {name: ENGINES[name] for name in ("eager", "inductor")}
            | {"openvino": openvino}
        )
    loads = {
        # That fusion fails on a quantized weight. The bias joins the integer product without it.
        "onnxruntime": functools.partial(_load_onnxruntime, disabled=("MatMulAddFusion",)),
        "openvino": _load_openvino,
    }
    for name, load in loads.items():
        chosen[name] = convert(ENGINES[name], build=functools.partial(_build_qdq, load), load=load)
    return chosen
