"""The table of substitutes."""

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

SUBSTITUTES: dict[Any, Callable[..., Any]] = {}


def substitute(*functions: Any) -> Callable[[_F], _F]:
    """Registers what to trace where the model calls one of these, with the same arguments.

    Only the outermost call is seen: that of `F.max_pool1d`, and not its own of `torch.max_pool1d`.
    Inside a substitute, every function has its usual meaning.
    """

    def register(replacement: _F) -> _F:
        for function in functions:
            assert function not in SUBSTITUTES, f"{function} has two substitutes"
            SUBSTITUTES[function] = replacement
        return replacement

    return register
