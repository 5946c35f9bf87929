"""RNN, GRU and LSTM as one op of ours. PyTorch unrolls them, even to tell their results' shapes."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten

CELLS = ("rnn_tanh", "rnn_relu", "gru", "lstm")

_LIBRARY = torch.library.Library("lowering", "FRAGMENT")
_LIBRARY.define(
    "recurrent(Tensor input, Tensor? batch_sizes, Tensor[] hx, Tensor[] params, str cell, "
    "bool has_biases, int num_layers, bool bidirectional, bool batch_first) -> Tensor[]"
)


@torch.library.impl(_LIBRARY, "recurrent", "CPU")
def _in_eager(
    x: Tensor, batch_sizes: Tensor | None, hx: list[Tensor], params: list[Tensor], *settings: Any
) -> list[Tensor]:
    cell, has_biases, layers, bidirectional, batch_first = settings
    rest = (hx if cell == "lstm" else hx[0], params, has_biases, layers, 0.0, False, bidirectional)
    op = getattr(aten, cell)
    results = (
        op.input(x, *rest, batch_first) if batch_sizes is None else op.data(x, batch_sizes, *rest)
    )
    return [result.contiguous() for result in results]


@torch.library.register_fake("lowering::recurrent", lib=_LIBRARY)
def _types(x: Tensor, _sizes: Any, hx: list[Tensor], _params: Any, *settings: Any) -> list[Tensor]:
    *_, bidirectional, _ = settings
    width = hx[0].shape[-1] * (1 + bidirectional)
    return [x.new_empty((*x.shape[:-1], width)), *(x.new_empty(state.shape) for state in hx)]


def recurrent(
    cell: str,
    x: Tensor,
    batch_sizes: Tensor | None,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    _dropout: float,  # Active dropout is refused before this op is lowered.
    _train: bool,
    bidirectional: bool,
    batch_first: bool = False,
) -> tuple[Tensor, ...]:
    states = [hx] if isinstance(hx, Tensor) else list(hx)
    settings = cell, has_biases, layers, bidirectional, batch_first
    return tuple(torch.ops.lowering.recurrent(x, batch_sizes, states, params, *settings))


def unpacked(cell: str, x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return recurrent(cell, x, None, *rest)


KERNELS = {
    **{getattr(aten, cell).input: functools.partial(unpacked, cell) for cell in CELLS},
    **{getattr(aten, cell).data: functools.partial(recurrent, cell) for cell in CELLS},
}

for _op, _kernel in KERNELS.items():
    decomposition(_op)(_kernel)
