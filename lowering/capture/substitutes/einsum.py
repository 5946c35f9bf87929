"""`einsum` of several operands, whose search for an order of products reads their sizes as ints."""

import itertools
from typing import Any

import torch
from torch.backends import opt_einsum

from lowering.capture.sized_ops import has_dynamic_size
from lowering.capture.substitutes.registry import substitute


@substitute(torch.einsum)
def einsum(equation: str, *given: Any) -> torch.Tensor:
    """Any order is right for every size, so the example's is kept."""
    operands = given[0] if isinstance(given[0], list | tuple) else given
    is_searched = len(operands) > 2 and opt_einsum.enabled and opt_einsum.is_available()
    if not (is_searched and has_dynamic_size(operands)):
        return torch.einsum(equation, *operands)
    # A size that depends on data has no example, and 1 fits whatever the others are.
    shapes = [[n if type(n) is int else n.node.hint or 1 for n in x.shape] for x in operands]
    steps, _ = opt_einsum.get_opt_einsum().contract_path(
        equation, *shapes, shapes=True, optimize=opt_einsum.strategy
    )
    return torch.ops.aten.einsum(equation, operands, path=[*itertools.chain(*steps)])
