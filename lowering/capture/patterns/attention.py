"""Attention, found from its softmax: a product, steps on the scores, and a second product."""

from typing import Any

import torch
from torch import fx

from lowering.capture import own_ops
from lowering.capture.patterns import axes, reading, scores
from lowering.capture.patterns.axes import Labels, Placed
from lowering.capture.patterns.heads import layout_of
from lowering.capture.patterns.masking import Masking
from lowering.capture.patterns.products import Factors, scored, sources, weighed
from lowering.capture.patterns.reading import Miss, argument, dtype, op, shape
from lowering.capture.patterns.scores import Scores
from lowering.capture.patterns.writing import Found, Misaligned, Stretch, Writer

aten = torch.ops.aten


def is_anchor(node: fx.Node) -> bool:
    return op(node) in ("softmax", "_safe_softmax") and len(shape(node)) > 1


def find(stretch: Stretch, softmax: fx.Node) -> Found | None:
    axis = argument(softmax, 1) % len(shape(softmax))
    shifted = reading.before_widening(argument(softmax, 0))
    unshifted = scores.without_shift(shifted, axis)
    logits, sinks, weights = _without_sinks(unshifted, softmax, axis)
    frame = axes.frame(shape(logits))
    if 0 in shape(logits) or (found := scores.read(Placed(logits, frame))) is None:
        return None
    for node in found.nodes:
        if len(reading.readers(node)) > 1 + (node is unshifted is not shifted):
            raise Miss("its scores are read elsewhere too, and the op does not give them")
    first = scored(found.product, frame[axis])
    result, second, casts = weighed(Placed(weights, frame), frame[axis])
    if not reading.holds(dtype(softmax), dtype(argument(softmax, 0))):
        raise Miss(f"it rounds its scores to {reading.name_of(dtype(softmax))}")
    wide, narrow = dtype(found.product.node), dtype(result.node)
    is_rounded_once = wide == torch.float32 and reading.is_half(narrow)
    if not (wide == narrow or is_rounded_once) or not all(reading.holds(x, narrow) for x in casts):
        raise Miss("its scores, its weights and its values are rounded to different dtypes")
    parts = Writer(stretch, result.node), found, frame, axis, (first, second)
    ending = result, sinks and axes.placed(sinks, frame), op(softmax) == "_safe_softmax"
    try:
        return _Attention(*parts, groups_heads=True).write(*ending)
    except Misaligned:  # Keys and values may be repeated in different orders.
        return _Attention(*parts, groups_heads=False).write(*ending)


def _without_sinks(logits: fx.Node, softmax: fx.Node, axis: int) -> tuple[fx.Node, Any, fx.Node]:
    """A sink is one more score in each row, whose weight is then dropped."""
    parts = argument(logits, 0) if op(logits) == "cat" else []
    weights, *others = reading.readers(softmax) or [softmax]
    if len(parts) != 2 or others or op(weights) != "slice":
        return logits, None, softmax
    dims = {argument(node, 1, "dim", 0) % len(shape(softmax)) for node in (logits, weights)}
    start = argument(weights, 2, "start") or 0
    if dims == {axis} and start in (0, 1) and argument(weights, 4, "step", 1) == 1:
        own, sinks = parts[start], parts[1 - start]
        if shape(own) == shape(weights) and shape(sinks)[axis] == 1:
            return own, sinks, weights
    return logits, None, softmax


class _Attention:
    def __init__(
        self,
        writer: Writer,
        found: Scores,
        frame: Labels,
        axis: int,
        products: tuple[Factors, Factors],
        groups_heads: bool,
    ) -> None:
        self._writer, self._scores = writer, found
        self._kind = dtype(found.product.node)
        first, second = products
        self._chains = [
            list(sources(first.other, folds_factors=True)),
            list(sources(first.by_key, folds_factors=True)),
            list(sources(second.by_key, folds_factors=False)),
        ]
        if not groups_heads:
            self._chains = [chain[:1] for chain in self._chains]
        others = [step.tensor.labels for step in (*found.bias, *found.mask) if step.tensor]
        self._layout = layout_of(
            frame,
            axis,
            (first.rows, second.rows),
            [chain[-1][0].labels for chain in self._chains[1:]],
            [first.other.labels, second.other.labels, *others],
        )

    def write(self, result: Placed, sinks: Placed | None, is_safe: bool) -> Found:
        writer, layout, kind = self._writer, self._layout, self._kind
        masking = Masking(writer, self._scores, layout)
        width, value_width = (
            tuple(digit for digit in axes.flat(x.labels) if digit.axis == name)
            for x, name in ((self._chains[0][0][0], "width"), (result, "value"))
        )
        query, query_factor = self._operand(self._chains[0], layout.of_queries(width))
        key, key_factor = self._operand(self._chains[1], layout.of_keys(width))
        value, _ = self._operand(self._chains[2], layout.of_keys(value_width))
        is_narrow = len({dtype(x) for x in (query, key, value, result.node)}) == 1
        is_narrow = is_narrow and not self._scores.weights
        query, key, value = (x if is_narrow else writer.cast(x, kind) for x in (query, key, value))
        for step in self._scores.weights:
            target = aten.mul.Tensor if step.number == 1 else aten.div.Tensor
            query = writer.pointwise(
                target, query, writer.cast(masking.by_query(step.tensor), kind)
            )
        settings, total = masking.arguments()
        settings |= {
            "scale": float(self._scores.scale * query_factor * key_factor),
            "enable_gqa": layout.heads != layout.key_heads,
            "softcap": self._scores.softcap and float(self._scores.softcap),
            "sinks": sinks and masking.by_query(sinks),
            "rounds_scores": reading.is_half(kind),
        }
        labels = layout.of_queries(value_width)
        call = self._call([query, key, value], labels, settings)
        attended = call
        if total is not None and not is_safe and not sinks:
            attended = masking.with_nan_rows(call, total)
        attended = writer.cast(attended, dtype(result.node))
        return Found.of(result.node, writer.arrange(Placed(attended, labels), result.labels), call)

    def _operand(self, chain: list[tuple[Placed, float]], wanted: Labels) -> tuple[fx.Node, float]:
        """Of the tensors that lack any repetition, scale or cast, the one that is least work."""
        last, factor = chain[-1]

        def is_plain(tensor: Placed) -> bool:
            is_small = axes.extent(axes.flat(tensor.labels)) == axes.extent(axes.flat(last.labels))
            return is_small and dtype(tensor.node) == dtype(last.node)

        plain = [tensor for tensor, own in chain if own == factor and is_plain(tensor)]
        ready = [x for x in plain if len(set(axes.refined(x.labels, wanted))) == 1]
        return self._writer.arrange((ready or plain)[0], wanted), factor

    def _call(self, operands: list[fx.Node], labels: Labels, settings: dict[str, Any]) -> Any:
        sizes = tuple(map(axes.extent, labels))
        given = {name: value for name, value in settings.items() if value is not None}
        given = {name: value for name, value in given.items() if value is not False}
        is_plain = given.keys() <= {"attn_mask", "is_causal", "scale", "enable_gqa"}
        target = aten.scaled_dot_product_attention.default if is_plain else own_ops.ATTENTION
        return self._writer.preserved(
            target, *operands, sizes=sizes, kind=dtype(operands[0]), **given
        )
