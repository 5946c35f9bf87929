"""Attention, found from its softmax: a product, steps on the scores, and a second product."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from lowering.capture import own_ops
from lowering.capture.patterns import axes, bounds, masks, reading, scores
from lowering.capture.patterns.axes import Digit, Label, Labels, Placed
from lowering.capture.patterns.reading import Miss, argument, dtype, op, shape
from lowering.capture.patterns.scores import Scores, Step
from lowering.capture.patterns.writing import Found, Misaligned, Stretch, Writer

aten = torch.ops.aten


@dataclass(frozen=True)
class _Factors:
    """A product's two operands: the one that has the keys' digits, and the other."""

    by_key: Placed
    other: Placed
    rows: Label  # The digits that only `other` has.


@dataclass(frozen=True)
class _Layout:
    batch: Label
    heads: Label
    key_heads: Label  # The first of `heads`.
    queries: Label
    keys: Label

    def of_queries(self, last: Label) -> Labels:
        return self.batch, self.heads, self.queries, last

    def of_keys(self, last: Label) -> Labels:
        return self.batch, self.key_heads, self.keys, last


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
    first = _scored(found.product, frame[axis])
    result, second, casts = _weighed(Placed(weights, frame), frame[axis])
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


def _scored(product: Placed, keys: Label) -> _Factors:
    """The keys and the queries."""
    left, right = product.node.args[op(product.node) == "baddbmm" :][:2]
    assert isinstance(left, fx.Node) and isinstance(right, fx.Node)
    if min(len(shape(left)), len(shape(right))) < 2:
        raise Miss("its scores are a product with a vector")
    *batch, rows, columns = product.labels
    width = axes.whole("width", shape(left)[-1])
    pair = axes.placed(left, (*batch, rows, width)), axes.placed(right, (*batch, width, columns))
    if axes.merged(columns) == keys:
        return _Factors(pair[1], pair[0], rows)
    if axes.merged(rows) == keys:
        return _Factors(*pair, columns)
    raise Miss("its softmax does not run along the rows or the columns of the scores")


def _weighed(weights: Placed, keys: Label) -> tuple[Placed, _Factors, list[torch.dtype]]:
    """The product of the weights with the values, and each dtype that they have on the way."""
    casts = []
    while True:
        reader, *others = reading.readers(weights.node) or [weights.node]
        if others or reader.op == "output":
            raise Miss("its weights are returned or read elsewhere, and the op does not give them")
        if op(reader) in scores.PRODUCTS:
            break
        casts += [dtype(reader)] if reading.is_cast(reader) else []
        is_same = reading.is_cast(reader) or axes.is_view(reader)
        if (labels := axes.forward(reader, weights.labels) if is_same else None) is None:
            raise Miss(f"its weights go through {reader.target} before a product with the values")
        weights = Placed(reader, labels)
    is_left = reader.args[0] is weights.node
    values = argument(reader, is_left)
    if values is weights.node or min(len(shape(values)), len(weights.labels)) < 2:
        raise Miss("its weights are not multiplied by a matrix of values")
    *batch, rows, summed = weights.labels
    rows, summed = (rows, summed) if is_left else (summed, rows)
    batch = [()] * (len(shape(reader)) - len(weights.labels)) + batch
    width = axes.whole("value", shape(values)[-1 if is_left else -2])
    order = 1 if is_left else -1
    result = Placed(reader, (*batch, *(rows, width)[::order]))
    if axes.merged(summed) != keys or not axes.fill(result.labels, shape(reader)):
        raise Miss("its product with the values does not sum along the softmax's dimension")
    by_key = axes.placed(values, (*batch, *(summed, width)[::order]))
    return result, _Factors(by_key, weights, rows), casts


def _sources(tensor: Placed, folds_factors: bool) -> Iterator[tuple[Placed, float]]:
    """The tensors that it is a view, a repetition or a multiple of, and the factor for each."""
    factor = 1.0
    found: Placed | None = tensor
    while found is not None:
        yield found, factor
        node = found.node
        numbers = list(map(reading.scalar, node.args)) if op(node) in ("mul", "div") else [None] * 2
        position = 0 if numbers[1] else 1 if numbers[0] and op(node) == "mul" else None
        source = argument(node, position or 0)
        if reading.widens(node):
            found = found._replace(node=source)
        elif position is not None and folds_factors and not node.kwargs:
            number = numbers[1 - position]
            if not (math.isfinite(number) and reading.is_tensor(source)):
                return
            is_exact = dtype(source) == dtype(node) and not reading.is_half(dtype(node))
            factor *= number if op(node) == "mul" else 1 / number
            found = axes.placed(source, found.labels) if is_exact else None
        else:
            found = axes.backward(found)


class _Attention:
    def __init__(
        self,
        writer: Writer,
        found: Scores,
        frame: Labels,
        axis: int,
        products: tuple[_Factors, _Factors],
        groups_heads: bool,
    ) -> None:
        self._writer, self._scores = writer, found
        self._kind = dtype(found.product.node)
        first, second = products
        self._chains = [
            list(_sources(first.other, folds_factors=True)),
            list(_sources(first.by_key, folds_factors=True)),
            list(_sources(second.by_key, folds_factors=False)),
        ]
        if not groups_heads:
            self._chains = [chain[:1] for chain in self._chains]
        others = [step.tensor.labels for step in (*found.bias, *found.mask) if step.tensor]
        self._layout = _layout_of(
            frame,
            axis,
            (first.rows, second.rows),
            [chain[-1][0].labels for chain in self._chains[1:]],
            [first.other.labels, second.other.labels, *others],
        )

    def write(self, result: Placed, sinks: Placed | None, is_safe: bool) -> Found:
        writer, layout, kind = self._writer, self._layout, self._kind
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
            query = writer.pointwise(target, query, writer.cast(self._by_query(step.tensor), kind))
        settings, total = self._masks()
        settings |= {
            "scale": float(self._scores.scale * query_factor * key_factor),
            "enable_gqa": layout.heads != layout.key_heads,
            "softcap": self._scores.softcap and float(self._scores.softcap),
            "sinks": sinks and self._by_query(sinks),
            "rounds_scores": reading.is_half(kind),
        }
        labels = layout.of_queries(value_width)
        call = self._call(query, key, value, tuple(map(axes.extent, labels)), settings)
        attended = call
        if total is not None and not is_safe and not sinks:
            attended = self._with_nan_rows(call, total)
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

    def _by_query(self, tensor: Any) -> Any:
        if any(digit.axis == key.axis for digit in axes.flat(tensor.labels) for key in self._keys):
            raise Miss("it multiplies its scores by a tensor that varies with the key")
        return self._writer.arrange(_unrepeated(tensor), self._layout.of_queries(()), fully=False)

    @property
    def _keys(self) -> Label:
        return self._layout.keys

    def _by_score(self, tensor: Any) -> Any:
        labels = self._layout.of_queries(self._keys)
        return self._writer.arrange(_unrepeated(tensor), labels, fully=False)

    def _masks(self) -> tuple[dict[str, Any], fx.Node | None]:
        """The op's arguments, and all that is added to the scores if that may hide a whole row."""
        found, writer = self._scores, self._writer
        rounds = reading.is_half(self._kind)
        bias, mask = found.bias, found.mask
        if not (bias or mask):
            return {}, None
        total = self._in_full(self._added([*bias, *mask]))
        if (kind := masks.classify(total)) in ("none", "causal"):
            return {"is_causal": kind == "causal"}, None
        if any(step.dtype != self._kind for step in (*bias, *mask)):
            raise Miss("it rounds its scores, and then adds a mask to them in a wider dtype")
        settings: dict[str, Any] = {}
        # Two additions in half precision round twice.
        if rounds and [step.kind for step in bias].count("add") > 1:
            if mask or bias[0].kind != "add":
                raise Miss("it rounds its scores after more additions than the op has")
            settings = {"bias": self._added(bias[:1]), "attn_mask": self._added(bias[1:])}
        elif bias:
            settings = {"bias" if mask else "attn_mask": self._added(bias)}
        if mask and (own := masks.classify(self._in_full(self._added(mask)))) == "causal":
            settings["is_causal"] = True
        elif mask and own != "none":
            score = None if found.masked_score == -math.inf else float(found.masked_score)
            settings |= {"attn_mask": self._visible(mask), "masked_score": score}
        elif mask and bias:
            settings = {"attn_mask": settings["bias"]}
        may_hide = kind == "unknown" and bounds.may_be_minus_infinity(total)
        return settings, writer.cast(total, self._kind) if may_hide else None

    def _in_full(self, tensor: fx.Node) -> Any:
        lengths = map(axes.extent, (self._layout.queries, self._keys))
        return self._writer.expand(tensor, (*shape(tensor)[:2], *lengths))

    def _added(self, steps: Iterable[Step]) -> Any:
        """What the steps make of scores that are all 0."""
        writer, total = self._writer, None
        for step in steps:
            tensor, so_far = step.tensor and self._by_score(step.tensor), total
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

    def _call(self, *operands_and_sizes: Any) -> Any:
        *operands, sizes, settings = operands_and_sizes
        given = {name: value for name, value in settings.items() if value is not None}
        given = {name: value for name, value in given.items() if value is not False}
        is_plain = given.keys() <= {"attn_mask", "is_causal", "scale", "enable_gqa"}
        target = aten.scaled_dot_product_attention.default if is_plain else own_ops.ATTENTION
        return self._writer.preserved(
            target, *operands, sizes=sizes, kind=dtype(operands[0]), **given
        )

    def _with_nan_rows(self, result: fx.Node, added: fx.Node) -> Any:
        """The op gives zeros for a query that sees no key, and a plain softmax gives NaN."""
        writer, rows = self._writer, {"sizes": (*shape(added)[:-1], 1), "kind": torch.bool}
        is_hidden = writer.pointwise(aten.eq.Scalar, added, -math.inf, kind=torch.bool)
        is_blind = writer.call(aten.all.dim, is_hidden, -1, True, **rows)
        queries, keys = shape(added)[-2:]
        if keys != queries and reading.size_range(keys, added)[0] < 1:
            has_keys = writer.call(aten.any.dim, is_hidden, -1, True, **rows)
            is_blind = writer.pointwise(aten.logical_and.default, is_blind, has_keys)
        nan = writer.scalar(math.nan, dtype(result))
        return writer.pointwise(aten.where.self, is_blind, nan, result)


def _unrepeated(tensor: Placed) -> Placed:
    """The nearest tensor that has each of its elements as few times as any."""
    chain = [tensor]
    while found := axes.backward(chain[-1]):
        chain.append(found)
    counts = [axes.extent(axes.flat(x.labels)) for x in chain]
    return chain[counts.index(counts[-1])]


def _layout_of(
    frame: Labels, axis: int, rows: Labels, by_key: list[Labels], others: list[Labels]
) -> _Layout:
    """Sorts the scores' digits into the four dimensions that the op takes."""
    frame, rows, *refined = axes.refined(frame, rows, *by_key, *others)
    stored = {digit for labels in refined[: len(by_key)] for digit in axes.flat(labels)}
    dims = [label for dim, label in enumerate(frame) if dim != axis]
    shared = [tuple(digit for digit in label if all(digit in x for x in rows)) for label in dims]
    position = max((dim for dim, label in enumerate(shared) if label), default=len(dims) - 1)
    queries = shared[position]
    dims[position] = tuple(digit for digit in dims[position] if digit not in queries)
    if not dims[position]:
        del dims[position]
    batch, heads = dims if len(dims) == 2 else _split_batch(axes.flat(dims), stored)
    key_heads = tuple(digit for digit in heads if digit in stored)
    heads = (*key_heads, *(digit for digit in heads if digit not in stored))
    return _Layout(batch, heads, key_heads, queries, frame[axis])


def _split_batch(digits: Label, stored: set[Digit]) -> tuple[Label, Label]:
    """The heads are the last digit along which the keys vary, and those that share them."""
    varying = [position for position, digit in enumerate(digits) if digit in stored]
    first_head = 1 if len(digits) == len(varying) == 1 else max(varying, default=0)
    return digits[:first_head], digits[first_head:]
