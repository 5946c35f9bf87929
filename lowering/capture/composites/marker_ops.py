"""The two marker ops. `import lowering` declares them, so that `torch.export.load` knows them.

This needs only what `import torch` has loaded.
"""

from typing import Any

import torch

_LIBRARY = torch.library.Library("lowering", "FRAGMENT")
_LIBRARY.define("region(str spec, Tensor[] tensors, SymInt[] numbers) -> ()")
_LIBRARY.define("region_end(str spec, Tensor[] results) -> ()")
for _name in ("region", "region_end"):
    _LIBRARY.impl(_name, lambda *_: None, "CompositeExplicitAutograd")
BEGIN: Any = torch.fx.node.has_side_effect(torch.ops.lowering.region.default)
END: Any = torch.fx.node.has_side_effect(torch.ops.lowering.region_end.default)
