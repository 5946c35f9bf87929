"""Whether eager's nearest resize picks other pixels for a channels-last operand than for others."""

import math
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_symbols

FEW_CHANNELS = 3  # Up to this many, eager ignores the layout.


def depends_on_layout(node: fx.Node) -> bool:
    name = str(node.target)
    is_forward = name.startswith("aten.") and "backward" not in name
    if not (is_forward and "upsample_nearest" in name) or node.meta["val"].dim() < 4:
        return False
    fake, numbers = node.all_input_nodes[0].meta["val"], node.all_input_nodes[1:]
    if type(fake.shape[1]) is int and fake.shape[1] <= FEW_CHANNELS:
        return False
    if numbers or has_free_symbols(fake.shape[2:]):
        return _may_depend(node, fake.dtype)
    # Each pixel holds its own position, modulo what every dtype holds exactly.
    shape = tuple(map(int, fake.shape[2:]))
    dtype = torch.float64 if fake.dtype == torch.float64 else torch.float32
    if dtype == torch.float32 and not _may_depend(node, dtype):
        return False
    positions = (torch.arange(math.prod(shape)) % 2**23).to(dtype).view(shape)
    planes = positions.expand(1, FEW_CHANNELS + 1, *shape).contiguous()
    last = planes.movedim(1, -1).contiguous().movedim(-1, 1)
    resize: Any = node.target
    return not torch.equal(*(resize(x, *node.args[1:], **node.kwargs) for x in (planes, last)))


def _may_depend(node: fx.Node, dtype: torch.dtype) -> bool:
    """The other kernel rounds to f32, and ignores a scale that keeps or doubles a size."""
    is_listed = str(node.target).endswith(".vec")
    scales: Any = (node.args[2] if is_listed else node.args[2:]) or [None]
    if not all(isinstance(x, int | float | None) for x in scales):
        return True
    if dtype == torch.float64 and not all(x and math.log2(x).is_integer() for x in scales):
        return True
    return "exact" not in str(node.target) and any(
        x and 0 < x % 1 < 0.5 and 1 < x < 3 for x in scales
    )
