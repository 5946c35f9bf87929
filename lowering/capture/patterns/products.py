"""Reads attention's two products, and finds the queries, keys and values in them."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import fx

from lowering.capture.patterns import axes, reading, scores
from lowering.capture.patterns.axes import Label, Placed
from lowering.capture.patterns.reading import Miss, argument, dtype, op, shape


@dataclass(frozen=True)
class Factors:
    """A product's two operands: the one that has the keys' digits, and the other."""

    by_key: Placed
    other: Placed
    rows: Label  # The digits that only `other` has.


def scored(product: Placed, keys: Label) -> Factors:
    """The keys and the queries."""
    left, right = product.node.args[op(product.node) == "baddbmm" :][:2]
    assert isinstance(left, fx.Node) and isinstance(right, fx.Node)
    if min(len(shape(left)), len(shape(right))) < 2:
        raise Miss("its scores are a product with a vector")
    *batch, rows, columns = product.labels
    width = axes.whole("width", shape(left)[-1])
    pair = axes.placed(left, (*batch, rows, width)), axes.placed(right, (*batch, width, columns))
    if axes.merged(columns) == keys:
        return Factors(pair[1], pair[0], rows)
    if axes.merged(rows) == keys:
        return Factors(*pair, columns)
    raise Miss("its softmax does not run along the rows or the columns of the scores")


def weighed(weights: Placed, keys: Label) -> tuple[Placed, Factors, list[torch.dtype]]:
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
    return result, Factors(by_key, weights, rows), casts


def sources(tensor: Placed, folds_factors: bool) -> Iterator[tuple[Placed, float]]:
    """The tensors that it is a view, a repetition or a multiple of, and the factor for each."""
    factor = 1.0
    found: Placed | None = tensor
    while found is not None:
        yield found, factor
        if reading.widens(found.node):
            found = found._replace(node=argument(found.node, 0))
        elif folds_factors and (multiple := reading.as_multiple(found.node)):
            found, factor = axes.placed(multiple[0], found.labels), factor * multiple[1]
        else:
            found = axes.backward(found)
