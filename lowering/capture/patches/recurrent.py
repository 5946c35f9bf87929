"""Lets recurrent layers be traced in a time, and for sizes, that do not depend on the example."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree

from lowering.capture.decompositions.recurrent import KERNELS
from lowering.capture.patches.registry import (
    Context,
    Stage,
    patch,
    replaced,
    replaced_entry,
    replaced_kernel,
)
from lowering.capture.substitutes.packed_sequences import sequence_count


@patch(Stage.EXPORT)
@contextlib.contextmanager
def shapes_without_unrolling() -> Iterator[None]:
    """The graph keeps the op either way, but PyTorch finds its shapes by running each step."""
    with contextlib.ExitStack() as stack:
        for op, kernel in KERNELS.items():
            ours = functools.partial(_on_fakes, kernel)
            for key in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
                stack.enter_context(replaced_kernel(op, key, ours))
            # Fake tensors look here, where autograd has not seen the call.
            stack.enter_context(replaced_entry(decomposition_table, op, ours, op))
        yield


def _on_fakes(kernel: Any, original: Any, *args: Any) -> Any:
    return (kernel if torch._guards.detect_fake_mode(args) else original)(*args)


@patch(Stage.EXPORT)
@contextlib.contextmanager
def layers_in_control_flow() -> Iterator[None]:
    """A layer renews its list of weights when it is traced, which no branch or loop may do."""

    def update(original: Any, layer: nn.RNNBase) -> None:
        if not torch.compiler.is_dynamo_compiling():
            original(layer)

    def weights(layer: nn.RNNBase) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return [getattr(layer, name) for name in layer._flat_weights_names]
        return vars(layer)["_flat_weights"]

    listed = property(weights, lambda layer, value: vars(layer).update(_flat_weights=value))
    with (
        replaced(nn.RNNBase, "_update_flat_weights", update),
        mock.patch.object(nn.RNNBase, "_flat_weights", listed, create=True),
    ):
        yield


@patch(Stage.EXPORT)
@contextlib.contextmanager
def any_number_of_sequences() -> Iterator[None]:
    """The layers read the size of a packed batch with `int`, to check their states."""
    with (
        replaced(nn.RNNBase, "check_forward_args", _check_arguments),
        replaced(nn.LSTM, "check_forward_args", _check_arguments),
    ):
        yield


def _check_arguments(
    original: Any, layer: nn.RNNBase, input: torch.Tensor, hidden: Any, batch_sizes: Any
) -> None:
    if batch_sizes is None:
        original(layer, input, hidden, None)
        return
    layer.check_input(input, batch_sizes)
    leading = layer.num_layers * (1 + layer.bidirectional), sequence_count(batch_sizes)
    widths = layer.proj_size or layer.hidden_size, layer.hidden_size
    for state, width in zip(pytree.tree_leaves(hidden), widths, strict=False):
        for size, expected in zip(state.shape, (*leading, width), strict=True):
            torch._check(size == expected, lambda: "the initial state has the wrong shape")


@patch(Stage.ALWAYS)
def packed_arguments() -> Context:
    """Export rebuilds arguments around their dynamic shapes, which a `PackedSequence` rejects."""

    def fields(original: Any, *given: Any) -> Any:
        return original(*given) if isinstance(given[0], torch.Tensor | tuple) else given

    return replaced(nn.utils.rnn, "_packed_sequence_init_args", fields)
