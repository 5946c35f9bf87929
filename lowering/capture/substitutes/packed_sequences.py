"""Packing and unpacking of sequences, whose shapes PyTorch traces wrongly or not at all."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lowering.capture.substitutes.registry import substitute

# On the `batch_sizes` of a batch that was packed in this trace, whose first entry is thus known.
_COUNT = "_lowering_sequence_count"


def sequence_count(batch_sizes: Tensor) -> Any:
    if not hasattr(batch_sizes, _COUNT):
        count = batch_sizes[0].item()
        torch._check(count >= 1)
        setattr(batch_sizes, _COUNT, count)
    return getattr(batch_sizes, _COUNT)


def _check(holds: Tensor, message: str) -> None:
    torch._assert_async(holds.all(), message)


@substitute(torch._pack_padded_sequence)
def pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    padded = input.transpose(0, 1) if batch_first else input
    steps, count = padded.shape[:2]
    fits = lengths.dim() == 1 and lengths.shape[0] == count
    torch._check(fits, lambda: "'lengths' must have one entry for each sequence")
    _check(lengths > 0, "each length must be greater than 0")
    _check(lengths <= steps, "a length exceeds the number of steps in the padded batch")
    before = lengths.index_select(0, (torch.arange(count) - 1).clamp(min=0))
    _check(
        lengths <= before, "the lengths must be in decreasing order, unless enforce_sorted=False"
    )
    # Clamped, so that bad lengths are reported by the checks above.
    longest: Any = lengths.amax().clamp(min=1).clamp(max=steps).item()
    torch._check(longest >= 1)
    torch._check(longest <= steps)
    batch_sizes = (torch.arange(longest).unsqueeze(1) < lengths).sum(1)
    step, sequence = (torch.arange(steps).unsqueeze(1) < lengths).nonzero().unbind(1)
    setattr(batch_sizes, _COUNT, count)
    return padded[step, sequence], batch_sizes


@substitute(torch._pad_packed_sequence)
def unpack(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    count, steps = sequence_count(batch_sizes), batch_sizes.shape[0]
    _check(batch_sizes.sum() == data.shape[0], "batch_sizes must add up to the rows of data")
    torch._check(total_length >= steps, lambda: "total_length is less than the longest length")
    step = torch.arange(total_length)
    counts = batch_sizes.index_select(0, step.clamp(max=steps - 1)) * (step < steps)
    has_row = torch.arange(count) < counts.unsqueeze(1)
    rows = ((counts.cumsum(0) - counts).unsqueeze(1) + torch.arange(count)) * has_row
    is_padding = ~has_row.view(*has_row.shape, *[1] * (data.dim() - 1))
    padded = data[rows].masked_fill(is_padding, padding_value)
    return padded.transpose(0, 1) if batch_first else padded, has_row.sum(0)


@substitute(torch._C._nn.pad_sequence)
def pad_to_longest(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """PyTorch's own fixes every length."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', got {padding_side!r}")
    first, longest = sequences[0], 0
    for sequence in sequences:
        longest = torch.sym_max(longest, sequence.shape[0])

    def padded(x: Tensor) -> Tensor:
        missing = longest - x.shape[0]
        amounts = (missing, 0) if padding_side == "left" else (0, missing)
        x = functional.pad(x.to(first.dtype), (0, 0) * (x.dim() - 1) + amounts, value=padding_value)
        return x.expand(longest, *first.shape[1:])

    return torch.stack(list(map(padded, sequences)), int(not batch_first))
