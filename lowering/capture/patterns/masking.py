"""Writes the steps on attention's scores as the op's masks, bias and `is_causal`."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from lowering.capture.patterns import axes, bounds, masks, reading
from lowering.capture.patterns.heads import Layout
from lowering.capture.patterns.reading import Miss, dtype, op, shape
from lowering.capture.patterns.scores import Scores, Step
from lowering.capture.patterns.writing import Writer

aten = torch.ops.aten


class Masking:
    def __init__(self, writer: Writer, scores: Scores, layout: Layout) -> None:
        self._writer, self._scores, self._layout = writer, scores, layout
        self._keys, self._kind = layout.keys, dtype(scores.product.node)

    def by_query(self, tensor: Any) -> Any:
        if any(digit.axis == key.axis for digit in axes.flat(tensor.labels) for key in self._keys):
            raise Miss("it multiplies its scores by a tensor that varies with the key")
        return self._writer.arrange(
            axes.unrepeated(tensor), self._layout.of_queries(()), fully=False
        )

    def _by_score(self, tensor: Any) -> Any:
        labels = self._layout.of_queries(self._keys)
        return self._writer.arrange(axes.unrepeated(tensor), labels, fully=False)

    def arguments(self) -> tuple[dict[str, Any], fx.Node | None]:
        """The op's arguments, and all that is added to the scores if that may hide a whole row."""
        bias, mask, score = self._scores.bias, self._scores.mask, self._scores.masked_score
        first, second = self._split(bias)
        # Setting a score is like adding to it only if the number is too low for the key to count.
        own = self._classify(mask) if masks.hides(score, self._kind) else "unknown"
        kind = self._classify([*bias, *mask])
        parts = {own, self._classify(first), self._classify(second)}
        if parts <= {"none", "causal"}:
            return {"is_causal": "causal" in parts}, None
        if any(step.dtype != self._kind for step in (*bias, *mask)):
            raise Miss("it rounds its scores, and then adds a mask to them in a wider dtype")
        if second and own != "none":
            raise Miss("it rounds its scores after more additions than the op has")
        settings: dict[str, Any] = {}
        if second:
            settings = {"bias": self._added(first), "attn_mask": self._added(second)}
        elif first:
            settings = {"attn_mask" if own == "none" else "bias": self._added(first)}
        # A bias may lower the earlier keys to a finite `masked_score`, and then later ones count.
        if own == "causal" and score == -math.inf:
            settings["is_causal"] = True
        elif own != "none":
            finite = None if score == -math.inf else float(score)
            settings |= {"attn_mask": self._visible(mask), "masked_score": finite}
        total = self._in_full(self._added([*bias, *mask]))
        may_hide = kind == "unknown" and bounds.may_be_minus_infinity(total)
        return settings, total if may_hide else None

    def _split(self, bias: list[Step]) -> tuple[list[Step], list[Step]]:
        """The op adds twice. Other additions are done beforehand, where that loses no rounding."""
        additions = [position for position, step in enumerate(bias) if step.kind == "add"]
        rounding = [
            position
            for position in additions[:-1]
            if reading.is_half(self._kind)
            or not bounds.is_like_scores(self._added(bias[position : position + 1]))
        ]
        if not rounding:
            return bias, []
        second = bias[rounding[0] + 1 :]
        if len(second) > 1:
            raise Miss("it rounds its scores after more additions than the op has")
        return bias[: rounding[0] + 1], second

    def _classify(self, steps: list[Step]) -> masks.Kind:
        return masks.classify(self._in_full(self._added(steps))) if steps else "none"

    def _in_full(self, tensor: fx.Node) -> Any:
        lengths = map(axes.extent, (self._layout.queries, self._keys))
        return self._writer.expand(tensor, (*shape(tensor)[:2], *lengths))

    def _added(self, steps: Iterable[Step]) -> Any:
        """What the steps make of scores that are all 0."""
        writer, total = self._writer, None
        for step in steps:
            tensor: Any = step.tensor and self._by_score(step.tensor)
            so_far = total
            if step.kind == "add":
                total = writer.cast(tensor, step.dtype)
                if step.number != 1:
                    total = writer.pointwise(aten.mul.Tensor, total, step.number)
                if so_far is not None:
                    total = writer.pointwise(aten.add.Tensor, so_far, total, kind=step.dtype)
                continue
            so_far = so_far or writer.view(writer.scalar(0.0, step.dtype), (1, 1, 1, 1))
            if step.kind == "scale":
                total = writer.pointwise(aten.mul.Tensor, so_far, step.number)
            elif step.kind == "floor":
                total = writer.pointwise(aten.clamp_min.default, so_far, step.number)
            else:
                sides = writer.cast(so_far, step.dtype), writer.scalar(step.number, step.dtype)
                order = 1 if step.kind == "keep" else -1
                total = writer.pointwise(aten.where.self, tensor, *sides[::order])
        return total

    def _visible(self, steps: Iterable[Step]) -> Any:
        writer, visible = self._writer, None
        for step in steps:
            own = self._by_score(step.tensor)
            if step.kind == "fill" and op(own) in ("logical_not", "bitwise_not"):
                own = writer.cast(own.args[0], torch.bool)
            elif step.kind == "fill":
                own = writer.pointwise(aten.logical_not.default, own)
            visible = writer.pointwise(aten.logical_and.default, visible, own) if visible else own
        return visible

    def with_nan_rows(self, result: fx.Node, added: fx.Node) -> Any:
        """The op gives zeros for a query that sees no key, and a plain softmax gives NaN."""
        writer, rows = self._writer, (*shape(added)[:-1], 1)
        is_hidden = writer.pointwise(aten.eq.Scalar, added, -math.inf, kind=torch.bool)
        is_blind = writer.call(aten.all.dim, is_hidden, -1, True, sizes=rows, kind=torch.bool)
        queries, keys = shape(added)[-2:]
        if keys != queries and reading.size_range(keys, added)[0] < 1:
            has_keys = writer.call(aten.any.dim, is_hidden, -1, True, sizes=rows, kind=torch.bool)
            is_blind = writer.pointwise(aten.logical_and.default, is_blind, has_keys)
        nan = writer.scalar(math.nan, dtype(result))
        return writer.pointwise(aten.where.self, is_blind, nan, result)
