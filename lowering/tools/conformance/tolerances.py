"""Tells a kernel that rounds otherwise than the body from one that is wrong."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lowering.backends.interface import Use
from lowering.errors import CheckError
from lowering.tools.conformance.cases import Call, Case
from lowering.tools.conformance.samples import SAMPLES, loops, values
from lowering.tools.verification import programs
from lowering.tools.verification.comparison import (
    SMALLEST_SCALE,
    TOLERANCES,
    Difference,
    Expected,
    difference,
)
from lowering.tools.verification.evaluator import evaluate
from lowering.tools.verification.interpreter import NotInterpreted

# How many units in the last place an operand is moved by, and the integers that hold its bits.
_NUDGES = {
    torch.float64: (8, torch.int64),
    torch.float32: (8, torch.int32),
    torch.float16: (1, torch.int16),
    torch.bfloat16: (1, torch.int16),
}
_RANDOM_NUDGES = 10
_MARGIN = 3  # A few nudges seldom find the furthest that a float can move.


def differences(
    case: Case, call: Call, results: Sequence[Tensor], tolerance: float | None
) -> dict[str, Difference]:
    # A body that the user wrote may cancel and round in ways that we know nothing of.
    if tolerance is not None or case.use.name not in SAMPLES or case.use.name == loops.NAME:
        return programs.differences(case.program, results, call.expected, tolerance)
    dtypes = {x.dtype for x in (*case.use.operands, *case.use.results)}
    relative = max((TOLERANCES[x] for x in dtypes & TOLERANCES.keys()), default=0.0)
    names = [spec.name for spec in case.program.signature.results]

    def compared(slacks: Sequence[Any]) -> dict[str, Difference]:
        pairs = zip(call.expected, slacks, strict=True)
        expected = [_expecting(case.use, value, relative, slack) for value, slack in pairs]
        found = zip(names, map(difference, results, expected), strict=True)
        return {name: wrong for name, wrong in found if wrong}

    wrong = compared([0.0] * len(names))
    with contextlib.suppress(NotInterpreted, CheckError):
        wrong = wrong and compared(_sensitivities(case, call))
    return wrong


def _expecting(use: Use, value: Tensor, relative: float, slack: Any) -> Expected:
    scale = SMALLEST_SCALE
    if not value.is_floating_point():
        slack = slack + _steps_lost_by_zero_points(use)
    elif (sizes := value[value.isfinite()].double().abs()).any():
        # `verify`'s smallest scale would hide any error in a result that is small throughout.
        scale = min(scale, sizes.mean().item())
        slack = slack + torch.finfo(value.dtype).tiny  # Many chips flush subnormals to zero.
    return Expected(value, relative, torch.tensor(False), slack, scale)


def _steps_lost_by_zero_points(use: Use) -> int:
    """A body chooses them in its input's half precision, and a kernel may well do better."""
    dtype = use.operands[0].dtype
    if "choose_qparams" not in use.name or dtype not in values.HALVES:
        return 0
    steps: int = use.attributes.get("quant_max", 127) - use.attributes.get("quant_min", -128)
    return math.ceil(steps * torch.finfo(dtype).eps)


def _sensitivities(case: Case, call: Call) -> list[Tensor]:
    """How far each element of the body's results moves when its operands are rounded otherwise."""
    furthest = [torch.zeros(x.shape, dtype=torch.float64) for x in call.expected]
    for inputs in _nudged_calls(call.inputs):
        for most, moved, value in zip(
            furthest, evaluate(case.program, inputs), call.expected, strict=True
        ):
            distance = (moved.double() - value.double()).abs().nan_to_num(0, 0)
            torch.maximum(most, distance * (_MARGIN if value.is_floating_point() else 1), out=most)
    return furthest


def _nudged_calls(inputs: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    # These two cross whichever step of a quantization an element lies next to.
    for direction in (1, -1):
        yield [_nudged(x, direction * (x is inputs[0])) for x in inputs]
    generator = torch.Generator().manual_seed(0)
    for _ in range(_RANDOM_NUDGES):
        yield [_nudged(x, _directions(x, generator)) for x in inputs]


def _directions(x: Tensor, generator: torch.Generator) -> Tensor | int:
    """They follow from the bits, so that ties stay ties."""
    if x.dtype not in _NUDGES:
        return 0
    factor = torch.randint(2**61, (), generator=generator) * 2 + 1
    return (x.view(_NUDGES[x.dtype][1]).long() * factor >> 40) % 3 - 1


def _nudged(x: Tensor, directions: Tensor | int) -> Tensor:
    if x.dtype not in _NUDGES:
        return x
    units, bits = _NUDGES[x.dtype]
    moved = (x.view(bits).long() + units * directions).to(bits).view(x.dtype)
    return moved.where(moved.isfinite() & x.isfinite() & (x != 0), x)
