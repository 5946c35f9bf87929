"""One of a model's graphs, and whether another can share a function with it."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from lowering.calling.signature import Leaf, Signature
from lowering.capture.functional.interface import Interface
from lowering.capture.sizes.coverage import Path

NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
# What `join` works out for itself. The parts must agree on the rest of their signatures.
_JOINED = {
    "inputs",
    "outputs",
    "output_leaves",
    "written",
    "state",
    "sharing",
    "layouts",
    "finite_weights",
}


@dataclass(frozen=True)
class Part:
    """A functional graph, which equals the model wherever one of its `paths` holds."""

    graph: fx.Graph
    preserved: Collection[fx.Node]
    interface: Interface
    signature: Signature  # Without ranges and guards.
    paths: Sequence[Path]
    replacements: Mapping[sympy.Symbol, Any]  # What the graph has in place of declared symbols.


def obstacle(first: Part, other: Part) -> str | None:
    """Why one function cannot serve both."""
    a, b, interfaces = first.signature, other.signature, (first.interface, other.interface)
    names = [field.name for field in dataclasses.fields(a) if field.name not in _JOINED]
    if any(getattr(a, name) != getattr(b, name) for name in names):
        return "the model returns another structure there"
    if not all({*x.state} <= y.weights.keys() for x, y in itertools.permutations(interfaces)):
        return "the model has other state there"
    if (a.sharing.ties if a.sharing else ()) != (b.sharing.ties if b.sharing else ()):
        return "the model treats inputs that share memory otherwise there"
    if list(map(kind_of, outputs_of(first))) != list(map(kind_of, outputs_of(other))):
        return "the model returns another type or constant there"
    return None


def outputs_of(part: Part) -> list[Any]:
    """A written input is known here by its position among all inputs."""
    written = part.interface.written
    outputs = part.interface.outputs
    return [Leaf(x.kind, written[x.value]) if isinstance(x, Leaf) else x for x in outputs]


def kind_of(output: Any) -> Any:
    if isinstance(output, torch.Tensor):
        return torch.Tensor, output.dtype
    kind = output.node.pytype if isinstance(output, torch.types.py_sym_types) else type(output)
    return kind if kind in NUMBER_DTYPES else output
