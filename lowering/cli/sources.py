"""Turns the names given on the command line into models and module classes."""

import functools
import importlib.util
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from lowering.errors import ArgumentError, ExportError
from lowering.execution.artifact import is_artifact
from lowering.foreign import is_stablehlo
from lowering.program.data import is_saved_program
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source


def read_source(name: str) -> Source:
    if name == "-":
        return Source(sys.stdin.buffer.read())
    is_model_file = (name.endswith(".pt2") or is_stablehlo(name)) and Path(name).is_file()
    if is_saved_program(name) or is_model_file:
        return Source(name)
    if is_artifact(name):
        raise ArgumentError(f"{name} is compiled already: use `lowering run`")
    if ".py:" not in name:
        problem = "is not a model" if Path(name).exists() else "does not exist"
        raise ArgumentError(
            f"{name} {problem}: expected model.pt2, file.py:factory, a saved program, or StableHLO "
            "in a .mlir or .mlirbc file"
        )
    factory = _look_up(name)
    with _users_code(Path(name.rpartition(":")[0]).resolve()):
        made = factory()
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise ArgumentError(f"{name} must return (model, args) or (model, args, dynamic_shapes)")
    return Source(made[0], made[1], dynamic_shapes=made[2] if len(made) == 3 else None)


def read_preserve(lists: Sequence[str] | None) -> Sequence[Any]:
    if lists is None:
        return DEFAULT_PRESERVE
    preserve: list[Any] = []
    for name in map(str.strip, ",".join(lists).split(",")):
        if name == "default":
            preserve += DEFAULT_PRESERVE
        elif name not in ("none", ""):
            preserve.append(_read_entry(name))
    return preserve


def _read_entry(name: str) -> Any:
    """A class where `name` says which module defines it. Ops and module paths stay names."""
    if ".py:" in name:
        return _look_up(name)
    if re.fullmatch(r"[\w.]+:[\w.]+", name):
        try:
            return pkgutil.resolve_name(name)
        except (AttributeError, ImportError, ValueError) as error:
            raise ArgumentError(f"--preserve: cannot import {name}: {error}") from error
    return name


def _look_up(name: str) -> Any:
    file, _, attribute = name.rpartition(":")
    if not Path(file).is_file():
        raise ArgumentError(f"{file} does not exist")
    module = _import_file(Path(file).resolve())
    if not hasattr(module, attribute):
        raise ArgumentError(f"{file} does not define {attribute!r}")
    return getattr(module, attribute)


@functools.cache
def _import_file(path: Path) -> ModuleType:
    """Imports a file once, so that a preserved class is the one that the model was made from."""
    name = path.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ArgumentError(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # As for a script, its neighbours can be imported.
    sys.path.insert(0, str(path.parent))
    with _users_code(path):
        spec.loader.exec_module(module)
    return module


@contextmanager
def _users_code(file: Path) -> Iterator[None]:
    """Keeps its prints out of our output, and reports a failure at its line in `file`."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        line = lines[-1] if lines else ""
        raise ExportError(f"{file}{line}: {type(error).__name__}: {error}") from error
