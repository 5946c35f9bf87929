"""StableHLO from any producer, as a program."""

import os
from pathlib import Path
from typing import Any

from lowering.errors import FormatError

_SUFFIXES = (".mlir", ".mlirbc", ".stablehlo")


def is_stablehlo(model: Any) -> bool:
    """Whether `model` is a module's text, the bytes of a module, or the path of one."""
    if isinstance(model, bytes | bytearray) or _is_text(model):
        return True
    return isinstance(model, str | os.PathLike) and Path(model).suffix.lower() in _SUFFIXES


def read_contents(model: Any) -> tuple[bytes, str]:
    """The module's bytes, and what messages call it."""
    if isinstance(model, bytes | bytearray):
        return bytes(model), "<stablehlo>"
    if _is_text(model):
        return model.encode(errors="replace"), "<stablehlo>"
    try:
        return Path(model).read_bytes(), os.fspath(model)
    except OSError as error:
        raise FormatError(f"cannot read {model}: {error.strerror}") from error


def _is_text(model: Any) -> bool:
    return isinstance(model, str) and "func.func" in model and "{" in model


def input_name(position: int) -> str:
    return f"arg{position}"
