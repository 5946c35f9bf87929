"""Compiles PyTorch models to StableHLO with composites, and on to native code."""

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
from lowering.imports import import_large, import_with

if TYPE_CHECKING:
    from lowering.backends.conformance import check_backend
    from lowering.backends.cpu import CKernel, CpuBackend
    from lowering.backends.cuda import CudaBackend
    from lowering.backends.interface import Backend, Claim
    from lowering.capture.partial import decompose
    from lowering.driver import compile
    from lowering.executable import Executable
    from lowering.extraction.extractor import extract
    from lowering.frontend import export
    from lowering.loops.function import loop_for
    from lowering.marking import composite
    from lowering.native_executable import load
    from lowering.onnx_export import to_onnx
    from lowering.preserve import DEFAULT_PRESERVE, Preserve
    from lowering.program import Program
    from lowering.schedules import Schedules
    from lowering.target import Target
    from lowering.tuning.tuner import tune
    from lowering.verification.verifier import verify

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
    "Preserve",
    "Program",
    "Schedules",
    "Target",
    "ToolError",
    "UnsupportedError",
    "check_backend",
    "compile",
    "composite",
    "decompose",
    "export",
    "extract",
    "load",
    "loop_for",
    "to_onnx",
    "tune",
    "verify",
]

# Imported on first use, since torch and torch-mlir take seconds to load.
_MODULE_OF = {
    "Backend": "backends.interface",
    "CKernel": "backends.cpu",
    "Claim": "backends.interface",
    "CpuBackend": "backends.cpu",
    "CudaBackend": "backends.cuda",
    "DEFAULT_PRESERVE": "preserve",
    "Executable": "executable",
    "Preserve": "preserve",
    "Program": "program",
    "Schedules": "schedules",
    "Target": "target",
    "check_backend": "backends.conformance",
    "compile": "driver",
    "composite": "marking",
    "decompose": "capture.partial",
    "export": "frontend",
    "extract": "extraction.extractor",
    "load": "native_executable",
    "loop_for": "loops.function",
    "to_onnx": "onnx_export",
    "tune": "tuning.tuner",
    "verify": "verification.verifier",
}

# So that `torch.export.load` can open a file that holds our ops.
import_with("torch", f"{__name__}.saved_ops")


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_large(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
