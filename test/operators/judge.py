"""Decides whether a result is eager's. No operator has a tolerance of its own.

Integers and booleans must be equal. A float passes if it is within its dtype's tolerance of eager.
Rounding alone can put two right answers further apart than that, so failing this it is held to
eager's result in float64, and may be off by the tolerance, plus twice eager's own error there, plus
what a few roundings of the inputs would change.
"""

import dataclasses

import torch
from torch.utils import _pytree as pytree

# The (relative, absolute) defaults of `torch.testing.assert_close`.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}
_ROUNDINGS = 16
_NUDGE, _NUDGES = 2.0**-40, 6
# A change this large after a nudge is a jump, as in floor, and excuses nothing.
_JUMP = 2.0**-16


def mismatch(sample, actual, expected, *, values=True):
    """What is wrong with `actual`, or None. `sample` computes `expected` from its tensors."""
    actual, expected = pytree.tree_leaves(actual), pytree.tree_leaves(expected)
    if len(actual) != len(expected):
        return f"{len(actual)} results, not {len(expected)}"
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if _type_of(got) != _type_of(want):
            return f"result {index} is {_type_of(got)}, not {_type_of(want)}"
        if not isinstance(want, torch.Tensor | bool | int | float | complex):
            if got != want:
                return f"result {index} is {got}, not {want}"
        elif values and (fault := _wrong_element(sample, index, _real(got), _real(want))):
            return f"result {index} {fault}"
    return None


def _type_of(x):
    return f"{x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else type(x).__name__


def _real(x):
    if not isinstance(x, torch.Tensor):
        x = torch.tensor(x, dtype={float: torch.float64, complex: torch.complex128}.get(type(x)))
    x = x.detach().to_dense().resolve_conj().resolve_neg()
    return torch.view_as_real(x) if x.is_complex() else x


def _wrong_element(sample, index, got, want):
    if want.is_floating_point():
        right = _close(got.double(), want.double(), want.dtype)
        if not right.all():
            right |= _close_to_exact(sample, index, got, want)
    else:
        right = got == want
    if right.all():
        return None
    at = tuple((~right).nonzero()[0].tolist())
    count = f"{int((~right).sum())} of {right.numel()} differ"
    return f"at {list(at)} is {got[at].item()}, not {want[at].item()} ({count})"


def _close(got, want, dtype, slack=0.0):
    relative, absolute = TOLERANCES[dtype]
    near = (got - want).abs() <= absolute + relative * want.abs() + slack
    return (near & want.isfinite()) | (got == want) | (got.isnan() & want.isnan())


def _close_to_exact(sample, index, got, want):
    wide = dataclasses.replace(sample, arguments=pytree.tree_map(_widened, sample.arguments))
    generator = torch.Generator().manual_seed(0)

    def evaluate(nudge):
        tensors = [_nudged(x, nudge, generator) for x in wide.fresh_tensors()]
        previous = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            result = _real(pytree.tree_leaves(wide(tensors))[index]).double()
        except Exception:
            return None
        finally:
            torch.set_default_dtype(previous)
        return result if result.shape == want.shape else None

    exact = evaluate(0)
    if exact is None:
        return False
    sensitivity = torch.zeros_like(exact)
    for nudged in (evaluate(_NUDGE) for _ in range(_NUDGES)):
        change = 0 * exact if nudged is None else (nudged - exact).abs()
        is_smooth = change < _JUMP * (1 + exact.abs())
        sensitivity = sensitivity.maximum(torch.where(is_smooth, change / _NUDGE, 0))
    # 16-bit floats are computed in float32 and rounded once.
    rounding = max(
        _ROUNDINGS * torch.finfo(torch.promote_types(want.dtype, torch.float32)).eps,
        torch.finfo(want.dtype).eps / 2,
    )
    own_error = (want.double() - exact).abs().nan_to_num(0, 0, 0)
    slack = 2 * own_error + rounding * sensitivity
    # The exact result may round to infinity, where eager's overflows on the way and is NaN.
    return _close(got.double(), exact, want.dtype, slack) | (got == exact.to(want.dtype))


def _widened(x):
    dtype = x.dtype if isinstance(x, torch.Tensor) else x
    if not isinstance(dtype, torch.dtype) or not (dtype.is_floating_point or dtype.is_complex):
        return x
    wide = torch.promote_types(dtype, torch.float64)
    return x.to(wide) if isinstance(x, torch.Tensor) else wide


def _nudged(x, nudge, generator):
    if not nudge or not (x.is_floating_point() or x.is_complex()):
        return x
    return x * (1 + nudge * torch.randn(x.shape, generator=generator, dtype=x.dtype))
