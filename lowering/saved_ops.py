"""Makes `import lowering` enough for `torch.export.load` to open a file that holds our ops.

Defining them needs torch, which `import lowering` does not load. Nor can they be defined when
PyTorch imports its reader of `.pt2` files, since other parts of it are half imported then. So that
reader defines them when it is called.
"""

import functools
import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any

_READER = "torch.export.pt2_archive._package"
_MODULES_WITH_OPS = ("lowering.capture.markers", "lowering.loops.op")


def define_when_needed() -> None:
    if _READER in sys.modules:
        _extend(sys.modules[_READER])
    else:
        sys.meta_path.insert(0, _ReaderWatch())


def _extend(reader: Any) -> None:
    if (load := getattr(reader, "load_pt2", None)) is None:
        return

    @functools.wraps(load)
    def define_then_load(*args: Any, **kwargs: Any) -> Any:
        for name in _MODULES_WITH_OPS:
            importlib.import_module(name)
        return load(*args, **kwargs)

    reader.load_pt2 = define_then_load


class _ReaderWatch(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != _READER:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_then_extend(module: Any) -> None:
            execute(module)
            _extend(module)

        spec.loader.exec_module = execute_then_extend
        return spec
