"""Our ops that a `.pt2` file can hold, which must exist before `torch.export.load` opens it.

This needs only what `import torch` has loaded, so `import lowering` can afford it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import HigherOrderOperator

from lowering.imports import import_large

_LIBRARY = torch.library.Library("lowering", "FRAGMENT")
_LIBRARY.define("region(str spec, Tensor[] tensors, SymInt[] numbers) -> ()")
_LIBRARY.define("region_end(str spec, Tensor[] results) -> ()")
for _name in ("region", "region_end"):
    _LIBRARY.impl(_name, lambda *_: None, "CompositeExplicitAutograd")
BEGIN: Any = torch.fx.node.has_side_effect(torch.ops.lowering.region.default)
END: Any = torch.fx.node.has_side_effect(torch.ops.lowering.region_end.default)


class _LoopFor(HigherOrderOperator):
    is_implemented = False

    def __call__(self, body: Callable[..., Any], n_iter: Any, *operands: Any, **layout: Any) -> Any:
        if not self.is_implemented:
            import_large("lowering.loops.op")
        return super().__call__(body, n_iter, *operands, **layout)


LOOP_FOR = _LoopFor("loop_for")
