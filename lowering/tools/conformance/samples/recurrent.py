"""RNN, GRU and LSTM, on padded and on packed batches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Input, Sample, Shape, varying

_GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}
_VARIATIONS = varying(0, values.NORMAL | {"large inputs": lambda x: x * 10})
_SATURATING = varying(0, {"inputs that saturate the gates": lambda x: x.sign() * 64})
_SIZES = ({"steps": 5, "n": 3}, {"steps": 67, "n": 2}, {"steps": 1, "n": 1})


def _weight(rows: int, columns: int) -> Input:
    """Small enough that a step damps the rounding of the one before."""
    return Input((rows, columns), values.scaled(0.6 / columns**0.5))


def _batch_sizes(steps: int, batch: int) -> list[int]:
    """Several sequences end together, and one is the longest."""
    return [max(batch - 2 * (step * batch // steps // 2 + (step > 0)), 1) for step in range(steps)]


def _sample(
    cell: str,
    is_packed: bool,
    name: str,
    *,
    steps: Any = 6,
    batch: Any = 5,
    width: int = 10,
    hidden: int = 7,
    projected: int = 0,
    layers: int = 1,
    biases: bool = True,
    both_ways: bool = False,
    batch_first: bool = False,
    dropout: float = 0.0,
    **options: Any,
) -> Sample:
    directions, rows, narrow = 1 + both_ways, _GATES[cell] * hidden, projected or hidden
    data: list[Shape | Input] = [(batch, steps, width) if batch_first else (steps, batch, width)]
    if is_packed:
        counts = _batch_sizes(steps, batch)
        data = [(sum(counts), width), Input((steps,), values.fixed(counts), torch.int64)]
    states = [(layers * directions, batch, n) for n in (narrow, hidden)[: 1 + (cell == "lstm")]]
    params: list[Shape | Input] = []
    for layer in range(layers):
        for _ in range(directions):
            params += [
                _weight(rows, narrow * directions if layer else width),
                _weight(rows, narrow),
            ]
            params += [Input((rows,), values.scaled(0.5))] * 2 * biases
            params += [_weight(projected, hidden)] if projected else []

    def run(*operands: Tensor) -> Sequence[Tensor]:
        given, rest = operands[: len(data)], operands[len(data) :]
        hx = rest[:2] if cell == "lstm" else rest[0]
        settings = [biases, layers, dropout, False, both_ways, *[batch_first] * (not is_packed)]
        results: Sequence[Tensor] = getattr(torch, cell)(*given, hx, rest[len(states) :], *settings)
        return results

    variations = _VARIATIONS | (_SATURATING if layers == 1 else {})
    if cell == "lstm":
        variations |= varying(len(data) + 1, {"a large first cell": lambda x: x * 30})
    return Sample(name, run, [*data, *states, *params], variations=variations, **options)


def _samples(cell: str, is_packed: bool) -> list[Sample]:
    rules: dict[str, dict[str, Any]] = {
        "one layer": {"dtypes": values.EVERY_FLOAT},
        "no biases": {"biases": False, "layers": 2},
        "both directions": {"both_ways": True},
        "three layers both ways": {"layers": 3, "both_ways": True, "dropout": 0.5},
        "wide states": {"width": 131, "hidden": 67},
        "many steps": {"steps": 131, "batch": 3},
        "a large batch": {"steps": 3, "batch": 67},
        "one step": {"steps": 1, "batch": 1},
        "sizes that fill whole tiles": {"steps": 4, "batch": 8, "width": 128, "hidden": 64},
    }
    if cell == "lstm":
        rules["a projection"] = {"projected": 3, "layers": 2, "both_ways": True}
        rules["a projection and no biases"] = {"projected": 3, "biases": False}
    if not is_packed:
        rules["the batch first"] = {"batch_first": True, "layers": 2, "both_ways": True}
        rules["dynamic sizes"] = {
            "steps": "steps",
            "batch": "n",
            "both_ways": True,
            "sizes": _SIZES,
        }
    return [_sample(cell, is_packed, name, **settings) for name, settings in rules.items()]


SAMPLES = {
    f"aten.{cell}.{form}": _samples(cell, is_packed=form == "data")
    for cell in _GATES
    for form in ("input", "data")
}
