"""Makes `import lowering` enough for `torch.export.load` to open a file that holds our ops.

Defining them needs torch, which `import lowering` does not load. So they wait until PyTorch imports
its reader of `.pt2` files.
"""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_READER = "torch.export.pt2_archive._package"
_MODULES_WITH_OPS = ("lowering.capture.markers", "lowering.loops.op")


def define_when_needed() -> None:
    if _READER in sys.modules:
        _define()
    else:
        sys.meta_path.insert(0, _ReaderWatch())


def _define() -> None:
    for name in _MODULES_WITH_OPS:
        importlib.import_module(name)


class _ReaderWatch(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != _READER:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_then_define(module: ModuleType) -> None:
            execute(module)
            _define()

        spec.loader.exec_module = execute_then_define
        return spec
