"""Imports the modules that load torch, its tracers and torch-mlir, no sooner than needed."""

import contextlib
import gc
import importlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Torch's modules import each other in circles, which two threads cannot go round at once.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextlib.contextmanager
def large_imports() -> Iterator[None]:
    """They make a million objects and no garbage. Collecting meanwhile takes a quarter longer."""
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def import_with(leader: str, followers: Sequence[str]) -> None:
    """Imports `followers` now if `leader` is imported, and otherwise as soon as that is."""
    if sys.modules.get(leader):
        for follower in followers:
            importlib.import_module(follower)
    else:
        sys.meta_path.insert(0, _Follow(leader, followers))


class _Follow:
    """A finder that leaves no trace once its leader has been imported."""

    def __init__(self, leader: str, followers: Sequence[str]) -> None:
        self._leader, self._followers = leader, followers

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._leader:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (x.find_spec(name, path, target) for x in later)), None)
        if spec is None:
            return None
        loader, execute = spec.loader, spec.loader.exec_module

        # To look for a module is not yet to import it.
        def execute_both(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            sys.meta_path.remove(self)
            import_with(self._leader, self._followers)

        loader.exec_module = execute_both
        return spec
