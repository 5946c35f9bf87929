"""The op `loop_for`. `import lowering` declares it, so that `torch.export.load` knows it.

This needs only what `import torch` has loaded. The first call loads what the op does.
"""

import importlib
from collections.abc import Callable
from typing import Any

from torch._ops import HigherOrderOperator

from lowering.support.imports import large_imports


class _LoopFor(HigherOrderOperator):
    is_implemented = False

    def __call__(self, body: Callable[..., Any], n_iter: Any, *operands: Any, **layout: Any) -> Any:
        if not self.is_implemented:
            with large_imports():
                importlib.import_module("lowering.loops.op")
        return super().__call__(body, n_iter, *operands, **layout)


LOOP_FOR = _LoopFor("loop_for")
