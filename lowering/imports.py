"""Imports the modules that load torch's tracers and torch-mlir."""

import gc
import importlib
from types import ModuleType


def import_large(name: str) -> ModuleType:
    """They make a million objects and no garbage. Collecting meanwhile takes a quarter longer."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if was_enabled:
            gc.enable()
