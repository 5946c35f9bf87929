"""Compiles PyTorch models to StableHLO with composites, and on to native code."""

import importlib
from typing import TYPE_CHECKING, Any

from lowering.errors import (
    ArgumentError,
    CheckError,
    Error,
    ExportError,
    FormatError,
    ToolError,
    UnsupportedError,
)
from lowering.support.imports import import_with, large_imports

if TYPE_CHECKING:
    from lowering.api.backends import Backend, CpuBackend, CudaBackend
    from lowering.api.generators import compile_generator
    from lowering.api.loading import load
    from lowering.api.program import Program, export, extract
    from lowering.backends.interface import Claim
    from lowering.backends.native import CKernel
    from lowering.capture.composites.marking import composite
    from lowering.capture.gradients.steps import with_gradients
    from lowering.capture.partial import decompose
    from lowering.execution.executable import Executable
    from lowering.generation.generator import Generator
    from lowering.integrations.onnx.export import to_onnx
    from lowering.integrations.tflite.export import to_litert
    from lowering.loops.function import loop_for
    from lowering.machine.schedules import Schedules
    from lowering.machine.target import Target
    from lowering.pipeline.driver import compile
    from lowering.program.preserve import DEFAULT_PRESERVE, Pattern, Preserve
    from lowering.tools.conformance.checker import check_backend
    from lowering.tools.tuning.tuner import tune
    from lowering.tools.verification.verifier import verify

__all__ = [
    "DEFAULT_PRESERVE",
    "ArgumentError",
    "Backend",
    "CKernel",
    "CheckError",
    "Claim",
    "CpuBackend",
    "CudaBackend",
    "Error",
    "Executable",
    "ExportError",
    "FormatError",
    "Generator",
    "Pattern",
    "Preserve",
    "Program",
    "Schedules",
    "Target",
    "ToolError",
    "UnsupportedError",
    "check_backend",
    "compile",
    "compile_generator",
    "composite",
    "decompose",
    "export",
    "extract",
    "load",
    "loop_for",
    "to_litert",
    "to_onnx",
    "tune",
    "verify",
    "with_gradients",
]

# Imported on first use, since torch and torch-mlir take seconds to load.
_MODULE_OF = {
    "Backend": "api.backends",
    "CKernel": "backends.native",
    "Claim": "backends.interface",
    "CpuBackend": "api.backends",
    "CudaBackend": "api.backends",
    "DEFAULT_PRESERVE": "program.preserve",
    "Executable": "execution.executable",
    "Generator": "generation.generator",
    "Pattern": "program.preserve",
    "Preserve": "program.preserve",
    "Program": "api.program",
    "Schedules": "machine.schedules",
    "Target": "machine.target",
    "check_backend": "tools.conformance.checker",
    "compile": "pipeline.driver",
    "compile_generator": "api.generators",
    "composite": "capture.composites.marking",
    "decompose": "capture.partial",
    "export": "api.program",
    "extract": "api.program",
    "load": "api.loading",
    "loop_for": "loops.function",
    "to_litert": "integrations.tflite.export",
    "to_onnx": "integrations.onnx.export",
    "tune": "tools.tuning.tuner",
    "verify": "tools.verification.verifier",
    "with_gradients": "capture.gradients.steps",
}

# So that `torch.export.load` can open a file that holds our ops.
_DECLARATIONS = ("capture.composites.marker_ops", "capture.own_ops", "loops.declaration")
import_with("torch", [f"{__name__}.{module}" for module in _DECLARATIONS])


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with large_imports():
        module = importlib.import_module(f"{__name__}.{_MODULE_OF[name]}")
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return __all__
