"""Lets `flex_attention` be traced as plain ops, and without Dynamo."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import ModIndex
from torch._higher_order_ops.flex_attention import FlexAttentionHOP
from torch.nn.attention import flex_attention as flex

from lowering.capture.flex import DeferredBlockMask, attend
from lowering.capture.patches.registry import Context, Stage, patch, replaced
from lowering.capture.unbatching import without_vmap


@patch(Stage.EXPORT, Stage.DECOMPOSE)
def spelt_out() -> Context:
    """A program that was exported before still has the higher-order op when it is decomposed."""
    return replaced(FlexAttentionHOP, "__call__", lambda _original, _op, *args: attend(*args))


@patch(Stage.EXPORT)
def without_dynamo() -> Context:
    """Dynamo would trace each call, for no gain. Outside this context, export leaves it out."""
    return replaced(flex, "setup_compilation_env", lambda _: contextlib.nullcontext("eager"))


@patch(Stage.EXPORT)
def with_trainable_weights() -> Context:
    """PyTorch refuses operands on a CPU that require gradients, which are never taken here."""
    return replaced(flex, "_validate_device", lambda *_: None)


@patch(Stage.EXPORT)
@contextlib.contextmanager
def tables_on_demand() -> Iterator[None]:
    """`create_block_mask` is imported by name, so only its steps can be replaced."""
    with (
        replaced(flex, "_convert_mask_to_block_mask", _defer_blocks),
        replaced(flex, "_create_sparse_block_from_block_mask", _defer_tables),
        replaced(flex, "_create_empty_block_mask", _unmasked),
    ):
        yield


@patch(Stage.EXPORT)
def mods_without_vmap() -> Context:
    """`verify` could not run the nodes of a `vmap` one by one, and a branch would lose some."""

    def mapped(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[..., Any]:
        return functools.partial(without_vmap, original(*args, **kwargs))

    return replaced(flex, "_vmap_for_bhqkv", mapped)


@patch(Stage.EXPORT, Stage.DECOMPOSE)
def scalar_as_last_index() -> Context:
    """For `table[head, 0]` in a mod, a fake tensor would take its shape from the 0 alone."""

    def index(original: Callable[..., Tensor], x: Tensor, indices: list[Tensor]) -> Tensor:
        *others, last = indices
        if not others or last.dim() or torch._C._functorch.is_batchedtensor(last):
            return original(x, indices)
        found = original(x, [*others, last.unsqueeze(0)])
        return found if any(other.dim() for other in others) else found.squeeze(0)

    return replaced(ModIndex, "forward", index)


def _defer_blocks(original: Callable[..., Any], mask: Tensor, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_dynamo_compiling() or mask.dtype != torch.bool:
        return original(mask, *args, **kwargs)
    return mask, functools.partial(original, mask, *args, **kwargs)


def _defer_tables(
    original: Callable[..., Any], blocks: Any, mask_mod: Any, lengths: Any, *sizes: int
) -> Any:
    mask, make_blocks = blocks
    if not callable(make_blocks):
        return original(blocks, mask_mod, lengths, *sizes)
    return DeferredBlockMask(
        lambda: original(make_blocks(), mask_mod, lengths, *sizes),
        mask,
        mask_mod=mask_mod,
        seq_lengths=lengths,
        BLOCK_SIZE=sizes,
    )


def _unmasked(_original: Any, query: Tensor, _key: Tensor) -> flex.BlockMask:
    """PyTorch's own also has the tables for a backward pass."""
    table = query.new_zeros((1, 1, 1, 1), dtype=torch.int32)
    return flex.BlockMask.from_kv_blocks(
        table[0] + 1, table, BLOCK_SIZE=flex._LARGE_SPARSE_BLOCK_SIZE, compute_q_blocks=False
    )
