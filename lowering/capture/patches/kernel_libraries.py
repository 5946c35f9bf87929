"""Leaves mkldnn, NNPACK and cuDNN on, which export switches off for the whole process.

It does so to keep their choices out of the graph. Two places make such a choice while tracing.
"""

import contextlib
from typing import Any

import torch
from torch._decomp import decompositions
from torch.export import _trace

from lowering.capture.patches.registry import Context, Stage, patch, replaced

_KINDS = torch._C._ConvBackend  # type: ignore[attr-defined]


@patch(Stage.ALWAYS)
def left_on() -> Context:
    return replaced(_trace, "_ignore_backend_decomps", lambda _: contextlib.nullcontext())


@patch(Stage.ALWAYS)
def plain_lstm() -> Context:
    """The decomposition of an LSTM would call mkldnn's op."""
    return replaced(
        decompositions, "select_one_layer_lstm_function", lambda *_: decompositions.one_layer_lstm
    )


@patch(Stage.ALWAYS)
def plain_convolutions() -> Context:
    """The choice of a library depends on the sizes, and would put a guard on each."""
    return replaced(torch._C, "_select_conv_backend", _plain_kind)


def _plain_kind(select: Any, x: torch.Tensor, weight: torch.Tensor, **options: Any) -> Any:
    def on_meta(tensor: torch.Tensor | None) -> torch.Tensor | None:
        return None if tensor is None else tensor.new_empty(tensor.shape, device="meta")

    # No library serves this device, but the shapes are still checked.
    bias = on_meta(options.pop("bias", None))
    if select(on_meta(x), on_meta(weight), bias=bias, **options) == _KINDS.Empty:
        return _KINDS.Empty
    is_3d = weight.dim() == 5
    if options["transposed"]:
        return _KINDS.SlowTranspose3d if is_3d else _KINDS.SlowTranspose2d
    if any(step != 1 for step in options["dilation"]):
        return _KINDS.SlowDilated3d if is_3d else _KINDS.SlowDilated2d
    return _KINDS.Slow3d if is_3d else _KINDS.Slow2d
