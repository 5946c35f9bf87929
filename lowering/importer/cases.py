"""What `main` is made of: its arguments, and a graph for each case of their sizes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from lowering.stablehlo import sizes
from lowering.stablehlo.functions import Function
from lowering.stablehlo.registry import TensorType
from lowering.stablehlo.sizes import Ranges, Size
from lowering.stablehlo.tensor import Tensor


@dataclass(frozen=True)
class Argument:
    node: fx.Node  # In one of the graphs.
    type: TensorType
    weight: str | None = None
    symbol: sympy.Symbol | None = None  # Of an int, which `main` takes as a 0-d tensor.


@dataclass(frozen=True)
class Result:
    """A graph's result, an argument of `main` or a number, in the form that all cases share."""

    position: int | None = None
    shape: Sequence[Size | None] = ()  # None keeps a size. Further axes go in front.
    argument: int | None = None
    number: Any = None
    dtype: torch.dtype = torch.int64

    def taken_from(self, main: Function, results: Sequence[Tensor]) -> Tensor:
        if self.argument is not None:
            return main.arguments[self.argument]
        if self.position is None:
            return main.builder.tensor(self.number, self.dtype)
        x = results[self.position]
        x = x.reshape((1,) * (len(self.shape) - x.rank) + x.shape)
        pairs = zip(self.shape, x.shape, strict=True)
        return x.assume_shape(sizes.shape_of(own if n is None else n for n, own in pairs))


@dataclass(frozen=True)
class Case:
    graph: fx.Graph
    preserved: Collection[fx.Node]
    arguments: Sequence[int]  # For each placeholder, a position among those of `main`.
    ranges: Ranges
    facts: Sequence[Any] = ()  # Further conditions that hold wherever this case is taken.
    when: Any = True  # The first case for which this holds is taken, or else the last.
    results: Sequence[Result] | None = None  # None keeps the graph's own.


@dataclass(frozen=True)
class Main:
    arguments: Sequence[Argument]
    cases: Sequence[Case]
    ranges: Ranges
    # Conditions on ints, with their messages. Those on sizes alone are checked before a call.
    checks: Sequence[tuple[Any, str]] = ()
