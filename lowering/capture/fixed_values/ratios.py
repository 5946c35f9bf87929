"""Follows arithmetic on a tensor of one element that depends on a dynamic size, in fractions."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch.utils._python_dispatch import _disable_current_modes

_LARGEST_BOTTOM = 2**16


class Unknown(Exception):
    """The value cannot be told while the model is traced."""


@contextlib.contextmanager
def for_real() -> Iterator[None]:
    """Computes with real tensors in the middle of a trace."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        no_python_dispatcher(),
        torch.no_grad(),
    ):
        yield


@dataclass(frozen=True)
class Ratio:
    top: Any  # An int that may be symbolic.
    bottom: int = 1  # Positive.

    def __add__(self, other: "Ratio") -> "Ratio":
        common = math.lcm(self.bottom, other.bottom)
        parts = (x.top * (common // x.bottom) for x in (self, other))
        return Ratio(operator.add(*parts), common)

    def __neg__(self) -> "Ratio":
        return Ratio(-self.top, self.bottom)

    def __sub__(self, other: "Ratio") -> "Ratio":
        return self + -other

    def __mul__(self, other: "Ratio") -> "Ratio":
        if isinstance(self.top, int) and not isinstance(other.top, int):
            return other * self
        shared = math.gcd(self.bottom, other.top) if isinstance(other.top, int) else 1
        return Ratio(self.top * (other.top // shared), self.bottom // shared * other.bottom)

    def __truediv__(self, other: "Ratio") -> "Ratio":
        if not isinstance(other.top, int) or not other.top:
            raise Unknown
        return self * Ratio(other.bottom if other.top > 0 else -other.bottom, abs(other.top))

    def floor(self) -> "Ratio":
        return Ratio(self.top // self.bottom)

    def ceil(self) -> "Ratio":
        return Ratio((self.top + self.bottom - 1) // self.bottom)

    def trunc(self) -> "Ratio":
        return self.floor() if self.bottom == 1 or self.top >= 0 else self.ceil()


def _ratio(value: Any) -> Ratio:
    if isinstance(value, Ratio):
        return value
    if isinstance(value, torch.Tensor):
        value = number(value, value.dtype)
    if isinstance(value, torch.SymInt):
        return Ratio(value)
    if isinstance(value, int | float) and math.isfinite(value):
        # 0.33333334 stands for a third. Where rounding then tells, the program's check fails.
        simple = Fraction(value).limit_denominator(_LARGEST_BOTTOM)
        is_close = math.isclose(simple, value, rel_tol=torch.finfo(torch.float32).eps)
        return Ratio(*(simple if is_close else value).as_integer_ratio())
    raise Unknown


def _extreme(pick: Callable[[Any, Any], Any]) -> Callable[[Ratio, Ratio], Ratio]:
    return lambda a, b: Ratio(pick(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Ratio, Ratio], Ratio]:
    return lambda a, b: Ratio(int(bool(compare((a - b).top, 0))))


_UNARY: dict[str, Callable[[Ratio], Ratio]] = {
    **{name: getattr(Ratio, name) for name in ("floor", "ceil", "trunc")},
    "neg": operator.neg,
    **dict.fromkeys(
        ("to", "_to_copy", "clone", "detach", "scalar_tensor", "squeeze", "unsqueeze"), lambda x: x
    ),
}
_BINARY: dict[str, Callable[[Ratio, Ratio], Ratio]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul")},
    **{name: _comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "rsub": lambda a, b: b - a,
    "div": operator.truediv,
    "floor_divide": lambda a, b: (a / b).floor(),
    "remainder": lambda a, b: a - (a / b).floor() * b,
    **dict.fromkeys(("max", "maximum", "clamp_min"), _extreme(torch.sym_max)),
    **dict.fromkeys(("min", "minimum", "clamp_max"), _extreme(torch.sym_min)),
}


def apply(op: Any, args: Any, kwargs: Any, dtype: torch.dtype) -> Ratio:
    """The one element of this call's result."""
    name = op.overloadpacket.__name__
    if name in _UNARY:
        result = _UNARY[name](_ratio(args[0]))
    elif name == "clamp":
        result = _ratio(args[0])
        for bound, side in zip(args[1:], ("clamp_min", "clamp_max"), strict=False):
            result = result if bound is None else _BINARY[side](result, _ratio(bound))
    elif name in _BINARY and len(args) == 2 and "alpha" not in kwargs:
        result = _BINARY[name](*map(_ratio, args))
    else:
        raise Unknown
    if mode := kwargs.get("rounding_mode"):
        return _UNARY[mode](result)
    if dtype == torch.bool:
        return _BINARY["ne"](result, Ratio(0))
    return result if dtype.is_floating_point else result.trunc()


def number(value: torch.Tensor | Ratio, dtype: torch.dtype) -> Any:
    """What `item` gives for a tensor of this type."""
    if isinstance(value, torch.Tensor):
        with for_real():
            if value.numel() != 1 or value.is_complex():
                raise Unknown
            return value.item()
    if dtype.is_floating_point:
        return value.top / value.bottom
    whole = value.top // value.bottom
    return bool(whole) if dtype == torch.bool else whole
