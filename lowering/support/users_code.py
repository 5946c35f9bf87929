"""Finds what the user names as `file.py:name` or `package.module:name`."""

import functools
import importlib.util
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from lowering.errors import ArgumentError, ExportError


def is_reference(text: str) -> bool:
    return ".py:" in text or bool(re.fullmatch(r"[\w.]+:[\w.]+", text))


def look_up(reference: str) -> Any:
    place, (given, _, name) = place_of(reference), reference.rpartition(":")
    if isinstance(place, str):
        try:
            with redirect_stdout(sys.stderr):
                return pkgutil.resolve_name(reference)
        except (AttributeError, ImportError, ValueError) as error:
            raise ArgumentError(f"cannot import {reference}: {error}") from error
    if not place.is_file():
        raise ArgumentError(f"{given} does not exist")
    if not hasattr(module := _import_file(place), name):
        raise ArgumentError(f"{given} does not define {name!r}")
    return getattr(module, name)


def place_of(reference: str) -> Path | str:
    """The file or the module."""
    place = reference.rpartition(":")[0]
    return Path(place).resolve() if place.endswith(".py") else place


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
    with reporting(path):
        spec.loader.exec_module(module)
    return module


@contextmanager
def reporting(file: Path | str) -> Iterator[None]:
    """Keeps its prints out of our output, and reports a failure at its line in `file`."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        line = lines[-1] if lines else ""
        raise ExportError(f"{file}{line}: {type(error).__name__}: {error}") from error
