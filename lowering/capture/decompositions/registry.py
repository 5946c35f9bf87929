"""The table of our own decompositions, which come before PyTorch's."""

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def decomposition(*overloads: Any) -> Callable[[_F], _F]:
    """Registers a function that computes these ops from simpler ones."""

    def register(function: _F) -> _F:
        for overload in overloads:
            assert overload not in DECOMPOSITIONS, f"{overload} has two decompositions"
            DECOMPOSITIONS[overload] = function
        return function

    return register
