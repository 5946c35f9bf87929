"""What a program is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Source:
    """A model and its example call, as `lowering.compile` takes them."""

    model: Any
    args: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    shapes: Mapping[str, Sequence[int]] | None = None  # For StableHLO, in place of an example.
