"""The rule for quantized values, which may round either way near a tie. See docs/verify.md."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch

from lowering.tools.verification import comparison
from lowering.tools.verification.comparison import Expected

Role = Literal["steps", "scale", "zero point"]

NOTE = "quantized values may be one step off, and each layer was given the reference's as inputs"
_LIBRARIES = ("quantized_decomposed", "torchao")
_STEPS_OF_A_BYTE = 128  # On each side of the zero point.
_DITHERINGS = 4
_MARGIN = 2


def roles(op: str) -> tuple[Role, ...]:
    """What each result of an op is, if it quantizes or chooses how to."""
    library, _, name = op.partition(".")
    if library not in _LIBRARIES or "float8" in name:
        return ()
    if name.startswith("choose_qparams"):
        return "scale", "zero point"
    return ("steps",) if name.startswith("quantize_") else ()


def subject(role: Role) -> str:
    return "the quantized value" if role == "steps" else f"the {role}"


def expectation(value: torch.Tensor, role: Role, tolerance: float) -> Expected:
    """`tolerance` is that of the floats that were quantized. A coarse one is worth whole steps."""
    exact = Expected(value, 0.0, torch.tensor(False))
    if role == "scale":
        floor = comparison.SMALLEST_SCALE / _STEPS_OF_A_BYTE
        return dataclasses.replace(exact, tolerance=tolerance, smallest_scale=floor)
    largest = max(_largest(value.double()), _STEPS_OF_A_BYTE)
    return dataclasses.replace(exact, slack=1 + int(tolerance * largest))


def generators() -> Iterator[torch.Generator]:
    """One for each run with `dithered` values."""
    return (torch.Generator().manual_seed(seed) for seed in range(_DITHERINGS))


def dithered(value: torch.Tensor, slack: float, generator: torch.Generator) -> torch.Tensor:
    """Every element is as far off as the rule allows, in a random direction."""
    if value.is_floating_point():
        return value
    limits, signs = torch.iinfo(value.dtype), torch.randint(2, value.shape, generator=generator)
    moved = value.long() + (2 * signs - 1) * int(slack)
    return torch.zeros_like(value).copy_(moved.clamp(limits.min, limits.max))


def widened(expected: Expected, outcomes: Sequence[Any]) -> Expected:
    """For a result of the whole model, given what it came to in runs with `dithered` values."""
    want = comparison.as_real(expected.value)
    found = [x for x in map(comparison.as_real, outcomes) if x.shape == want.shape]
    reach = max((_largest(x.double() - want.double()) for x in found), default=0.0)
    return dataclasses.replace(expected, slack=_MARGIN * reach)


def _largest(values: torch.Tensor) -> float:
    return values.abs().nan_to_num(0, 0).max().item() if values.numel() else 0.0
