"""Decides whether a value is eager's, and measures how far off it is."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from lowering.calling.frameworks import dtype_name

# For a value that depends on nothing coarser than this dtype. Integers must be equal.
TOLERANCES = {
    torch.float64: 1e-9,
    torch.complex128: 1e-9,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float16: 1e-2,
    torch.bfloat16: 5e-2,
}
# A result that is all cancellation says nothing of the scale at which it was rounded.
SMALLEST_SCALE = 0.1
_SAMPLE_SIZE = 10_000


@dataclass(frozen=True)
class Expected:
    value: Any
    tolerance: float
    uninitialised: torch.Tensor  # A mask that broadcasts over `as_real(value)`.
    slack: float = 0.0  # An absolute error that is allowed besides, even in integers.
    smallest_scale: float = SMALLEST_SCALE


@dataclass(frozen=True)
class Difference:
    error: float  # Infinite where only one side is finite, or there is nothing to subtract.
    text: str


def difference(actual: Any, expected: Expected) -> Difference | None:
    if _type_of(actual) != _type_of(expected.value):
        return Difference(math.inf, f"is {_type_of(actual)}, not {_type_of(expected.value)}")
    if not is_numeric(actual):
        is_equal = actual == expected.value
        return None if is_equal else Difference(math.inf, f"is {actual!r}, not {expected.value!r}")
    got, want = as_real(actual), as_real(expected.value)
    is_right = same_elements(got, want) | expected.uninitialised
    errors = (got.double() - want.double()).abs().nan_to_num(math.inf, math.inf)
    if want.is_floating_point():
        sizes = want.double().abs()
        scale = max(_scale(sizes.masked_fill(expected.uninitialised, 0)), expected.smallest_scale)
        limits = expected.tolerance * (sizes + scale) + expected.slack
        is_right |= errors.isfinite() & (errors <= limits)
    else:
        errors = errors.clamp(min=1)  # float64 cannot tell large neighbours apart.
        is_right |= errors <= expected.slack
    if is_right.all():
        return None
    worst = torch.unravel_index(errors.masked_fill(is_right, -1).argmax(), errors.shape)
    error, at = errors[worst].item(), [int(position) for position in worst]
    return Difference(
        error,
        f"is off by up to {error:.3g} in {int((~is_right).sum())} of {want.numel()} elements: "
        f"at {at} it is {_show(got[worst])}, not {_show(want[worst])}",
    )


def is_numeric(value: Any) -> bool:
    return isinstance(value, torch.Tensor | int | float)


def as_real(value: Any) -> torch.Tensor:
    """A complex tensor gains a last dimension for its two parts."""
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    value = value.detach().resolve_conj().resolve_neg()
    if value.is_floating_point() and value.itemsize == 1:  # Eager hardly computes in float8.
        return value.float()
    return torch.view_as_real(value) if value.is_complex() else value


def same_elements(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _scale(sizes: torch.Tensor) -> float:
    """The median of the distinct sizes, which a mask of zeros or of huge numbers does not move."""
    sizes = sizes[sizes.isfinite()]
    sample = sizes[:: 1 + len(sizes) // _SAMPLE_SIZE].unique()
    return sample.median().item() if len(sample) else 0


def _type_of(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{dtype_name(value.dtype)}{list(value.shape)}"
    return f"a Python {type(value).__name__}"


def _show(element: torch.Tensor) -> str:
    return f"{element.item():.7g}" if element.is_floating_point() else str(element.item())
