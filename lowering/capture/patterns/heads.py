"""Sorts the axes of attention's scores into a batch, heads, queries and keys."""

from dataclasses import dataclass

from lowering.capture.patterns import axes
from lowering.capture.patterns.axes import Digit, Label, Labels


@dataclass(frozen=True)
class Layout:
    batch: Label
    heads: Label
    key_heads: Label  # The first of `heads`.
    queries: Label
    keys: Label

    def of_queries(self, last: Label) -> Labels:
        return self.batch, self.heads, self.queries, last

    def of_keys(self, last: Label) -> Labels:
        return self.batch, self.key_heads, self.keys, last


def layout_of(
    frame: Labels, axis: int, rows: Labels, by_key: list[Labels], others: list[Labels]
) -> Layout:
    """`rows` has each product's rows, and `by_key` the labels of the keys and the values."""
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
    return Layout(batch, heads, key_heads, queries, frame[axis])


def _split_batch(digits: Label, stored: set[Digit]) -> tuple[Label, Label]:
    """The heads are the last digit along which the keys vary, and those that share them."""
    varying = [position for position, digit in enumerate(digits) if digit in stored]
    first_head = 1 if len(digits) == len(varying) == 1 else max(varying, default=0)
    return digits[:first_head], digits[first_head:]
