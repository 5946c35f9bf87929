"""Checks that a result's sizes are ones that compiled code can count, before an op computes it."""

from typing import Any

import sympy
from torch.utils._sympy.functions import ToFloat

from lowering.calling.signature import LARGEST_SIZE
from lowering.errors import TOO_LARGE
from lowering.stablehlo import sizes
from lowering.stablehlo.registry import Call
from lowering.stablehlo.tensor import Tensor

_ELEMENT_LIMIT = 2**48  # No machine has the addresses.


def check_results(op: Call) -> None:
    facts = op.builder.facts
    for result in op.results:
        known = [size for size in result.shape if not isinstance(size, int) and facts.knows(size)]
        from_data = [size for size in known if facts.depends_on_data(size)]
        for size in known:
            if size in from_data:
                _require_below(op, size, LARGEST_SIZE + 1)
            op.require(size >= 0, "a size of its result is negative")
        if len(from_data) > 1 and all(map(facts.knows, result.shape)):
            _require_below(op, sizes.product(result.shape), _ELEMENT_LIMIT)


def check_count(op: Call, count: Tensor) -> None:
    """For a size that a rule computes from the data, in floats so that it cannot wrap around."""
    op.check(count <= LARGEST_SIZE, TOO_LARGE)


def _require_below(op: Call, size: Any, limit: int) -> None:
    if op.builder.facts.holds(size < limit):
        return
    if size.is_polynomial() and not size.is_Symbol:
        # In floats, which do not wrap around.
        inexact = size.xreplace({symbol: ToFloat(symbol) for symbol in size.free_symbols})
        op.require(sympy.Lt(inexact, limit, evaluate=False), TOO_LARGE)
        op.builder.facts.assume(size < limit)
    else:
        op.require(size < limit, TOO_LARGE)
