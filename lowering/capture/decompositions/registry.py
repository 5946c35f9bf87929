"""The tables of our own decompositions, which come before PyTorch's."""

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
DYNAMIC: dict[Any, Callable[..., Any]] = {}
SHAPES: dict[Any, Callable[..., Any]] = {}


def decomposition(*overloads: Any) -> Callable[[_F], _F]:
    """Registers a function that computes these ops from simpler ones."""
    return _registering(DECOMPOSITIONS, overloads)


def for_dynamic_sizes(*overloads: Any) -> Callable[[_F], _F]:
    """The same, for composite ops whose own code fixes a dynamic size or branches on it.

    The function also gives the op's shapes, and is used only where a size is dynamic. It returns
    NotImplemented to leave a call to PyTorch, such as one that PyTorch has an error for.
    """
    return _registering(DYNAMIC, overloads)


def shapes_for_dynamic_sizes(*overloads: Any) -> Callable[[_F], _F]:
    """For any other op: a function that gives results of the right types to fake tensors."""
    return _registering(SHAPES, overloads)


def _registering(table: dict[Any, Callable[..., Any]], overloads: Any) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        for overload in overloads:
            assert overload not in table, f"{overload} is registered twice"
            table[overload] = function
        return function

    return register
