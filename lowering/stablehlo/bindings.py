"""StableHLO's Python bindings, which come in a private module of torch-mlir's."""

import importlib.util
import re
import sys
import types

from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo as stablehlo

from lowering.errors import ArgumentError, UnsupportedError

__all__ = ["new_context", "serialize", "stablehlo"]

stablehlo.register_stablehlo_passes()
# For each op that Python sees, MLIR looks for its dialect's module again until it has found one.
for _name in ("torch_mlir.dialects.stablehlo", "torch_mlir.dialects.lowering"):
    if _name not in sys.modules and importlib.util.find_spec(_name) is None:
        sys.modules[_name] = types.ModuleType(_name)


def new_context() -> ir.Context:
    context = ir.Context()
    context.enable_multithreading(False)
    stablehlo.register_dialect(context)
    context.dialects["stablehlo"]  # Looking a dialect up loads it.
    return context


def serialize(text: str, version: str) -> bytes:
    oldest, newest = stablehlo.get_minimum_version(), stablehlo.get_current_version()
    if not (
        isinstance(version, str)
        and re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", version)
        and _numbers(oldest) <= _numbers(version) <= _numbers(newest)
    ):
        raise ArgumentError(
            f"argument 'version': expected a StableHLO version from '{oldest}' to '{newest}', "
            f"got {version!r}"
        )
    messages = []

    def record(diagnostic: ir.Diagnostic) -> bool:
        messages.append(diagnostic.message)
        return True

    with new_context() as context, context.attach_diagnostic_handler(record):
        try:
            return bytes(stablehlo.serialize_portable_artifact(ir.Module.parse(text), version))
        except ValueError as error:
            reason = messages[0][:200] if messages else error
            raise UnsupportedError(
                f"StableHLO {version} cannot hold this program ({reason}); ask for a newer version"
            ) from error


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
