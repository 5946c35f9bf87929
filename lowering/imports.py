"""Imports the modules that load torch's tracers and torch-mlir."""

import gc
import importlib
import os
import sys
import threading
from types import ModuleType

# Torch's modules import each other in circles, which two threads cannot go round at once.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def import_large(name: str) -> ModuleType:
    """They make a million objects and no garbage. Collecting meanwhile takes a quarter longer."""
    if name in sys.modules:
        return importlib.import_module(name)
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return importlib.import_module(name)
        finally:
            if was_enabled:
                gc.enable()
