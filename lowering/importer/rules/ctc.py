"""The connectionist temporal classification loss."""

import math
from typing import Any

import torch

from lowering.importer import control, hlo, prefixes
from lowering.importer.registry import Call, rule
from lowering.importer.rules.reductions import average
from lowering.importer.rules.running import log_add_exp
from lowering.importer.tensor import Tensor, where

_NONE, _MEAN = 0, 1


@rule("ctc_loss.IntList", "ctc_loss.Tensor")
def ctc_loss(
    op: Call,
    scores: Tensor,
    targets: Tensor,
    steps: Any,
    lengths: Any,
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    if scores.rank == 2:
        scores = scores.reshape((scores.shape[0], 1, scores.shape[1]))
    duration, batch, classes = scores.shape
    steps, lengths = (
        x.to(torch.int64).reshape([batch]) if isinstance(x, Tensor) else op.builder.vector(x)
        for x in (steps, lengths)
    )
    op.check((steps >= 0) & (steps <= duration), "an input length is out of range")
    labels = _interleaved(op, targets.to(torch.int64), lengths, blank)
    op.check((labels >= 0) & (labels < classes), "a target is out of range")
    may_skip = labels.ne(_shifted(labels, 2, blank))
    states = hlo.positions(labels, 1)

    def advance(t: Tensor, paths: Tensor) -> list[Tensor]:
        skipping = where(may_skip, _shifted(paths, 2, -math.inf), -math.inf)
        arriving = log_add_exp(log_add_exp(paths, _shifted(paths, 1, -math.inf)), skipping)
        emitted = hlo.gather(scores, {0: t, 1: hlo.positions(labels, 0), 2: labels}, 0)
        return [where(hlo.restore(t < steps, labels.shape, [1]), arriving + emitted, paths)]

    start = where(states.eq(0), 0, op.builder.tensor(-math.inf, scores.dtype))
    [paths] = control.for_loop(duration, [start], advance)
    ending = log_add_exp(paths, _shifted(paths, 1, -math.inf))
    loss = -hlo.take_along(ending, 1, (lengths * 2).reshape((batch, 1))).reshape([batch])
    if zero_infinity:
        loss = where(loss.eq(math.inf), 0, loss)
    if reduction == _MEAN:
        return average(loss / lengths.maximum(1).to(loss.dtype), [0])
    return loss.reshape(op.shape) if reduction == _NONE else hlo.reduce("add", loss, [0])


def _interleaved(op: Call, targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A row for each sequence, with a blank on both sides of each label, and padded with blanks."""
    shape = (lengths.shape[0], 2 * targets.shape[-1] + 1)
    state = op.builder.iota(shape[1]).broadcast(shape)
    # Targets of one dimension are the sequences end to end.
    ends = prefixes.cumulative("add", lengths, 0) if targets.rank == 1 else lengths
    op.check((lengths >= 0) & (ends <= targets.shape[-1]), "a target length is out of range")
    is_label = (state & 1).eq(1) & (state / 2 < hlo.restore(lengths, shape, [1]))
    at = where(is_label, state / 2 + hlo.restore(ends - lengths, shape, [1]), 0)
    found = hlo.take(targets, 0, at) if targets.rank == 1 else hlo.take_along(targets, 1, at)
    return where(is_label, found, blank)


def _shifted(x: Tensor, count: int, fill: float) -> Tensor:
    return hlo.narrow(hlo.pad(x, fill, {1: (count, 0, 0)}), 1, 0, x.shape[1])
