"""The checks of StableHLO's tests, with the meanings and tolerances that its interpreter has."""

from typing import NamedTuple

import torch

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# The share of a result that another order of its roundings may change.
_RELATIVE = {torch.bfloat16: 2**-6, torch.float16: 2**-9, torch.float32: 1e-5, torch.float64: 1e-12}


class Check(NamedTuple):
    """An expected NaN is met by any NaN, though to the interpreter's "eq" none equals another."""

    # "eq", "almost_eq" for a difference, "close" for steps between floats, or "near" for a program
    # without checks.
    kind: str
    tolerance: float = 0

    def failure(self, actual, expected):
        """Says where `actual` breaks it, or None."""
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return f"got {actual.dtype}{[*actual.shape]} for {expected.dtype}{[*expected.shape]}"
        a, b = (torch.view_as_real(x) if x.is_complex() else x for x in (actual, expected))
        if not (broken := ~self._holds(a, b)).any():
            return None
        first = [x[tuple(broken.nonzero()[0])].item() for x in (a, b)]
        return (
            f"{broken.sum()} of {broken.numel()} are not {self.kind} ({self.tolerance}), "
            f"the first {first[0]!r} for {first[1]!r}"
        )

    def _holds(self, a, b):
        if self.kind == "eq" or not a.is_floating_point():
            return (a == b) | (a.isnan() & b.isnan())
        if self.kind == "close":
            is_within = _within_steps(a, b, self.tolerance)
        else:
            near = _RELATIVE[a.dtype] * (1 + b.double().abs())
            most = near if self.kind == "near" else self.tolerance
            is_within = (a.double() - b.double()).abs() <= most
        return (a == b) | (a.isnan() & b.isnan()) | (a.isfinite() & b.isfinite() & is_within)


def is_rounding(actual, expected):
    """Whether every error is as small, beside the largest element, as roundings can make it."""
    is_inexact = actual.is_floating_point() or actual.is_complex()
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype) or not is_inexact:
        return False
    largest = expected[expected.isfinite()].abs().max() if expected.isfinite().any() else 0
    check = Check("almost_eq", _RELATIVE[actual.dtype.to_real()] * float(largest))
    return check.failure(actual, expected) is None


def _within_steps(a, b, most):
    x, y = (one.abs().view(_INTEGERS[one.itemsize]).long() for one in (a, b))
    return torch.where(a.signbit() == b.signbit(), (x - y).abs() <= most, x <= most - y)


# By the name of the custom call or of the op.
CHECKS = {
    "@check.eq": Check("almost_eq", 1e-4),
    "@check.expect_almost_eq": Check("almost_eq", 1e-3),
    "@check.expect_close": Check("close", 3),
    "@check.expect_eq": Check("eq"),
    "check.expect_almost_eq": Check("almost_eq", 1e-4),
    "check.expect_eq": Check("eq"),
}
