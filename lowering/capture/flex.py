"""`flex_attention` in plain ATen ops, as eager computes it.

Eager evaluates `mask_mod` at every position, and never reads a block mask's tables.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.nn.attention import flex_attention as flex

_SCORE_MOD_ARGUMENTS = 5


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: Sequence[Any],
    scale: float,
    _kernel_options: Any,
    score_operands: Sequence[Any] = (),
    mask_operands: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """Takes and returns what the higher-order op does, whose statistics are in base 2."""
    if torch.is_autocast_enabled(device := query.device.type):
        dtype = torch.get_autocast_dtype(device)
        query, key, value = torch.amp.autocast_mode._cast((query, key, value), device, dtype)
        with torch.autocast(device, enabled=False):
            return attend(
                query, key, value, score_mod, block_mask, scale, None, score_operands, mask_operands
            )
    if isinstance(score_mod, fx.GraphModule):
        # `editing.passed_to` gives a constant to both graphs, and lists it only after the last.
        own = _SCORE_MOD_ARGUMENTS + len(score_operands)
        shared = len(score_mod.graph.find_nodes(op="placeholder")) - own
        score_operands = (*score_operands, *mask_operands[len(mask_operands) - shared :])
    if (group := query.size(1) // key.size(1)) != 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    wide = torch.float64 if query.dtype == torch.float64 else torch.float32
    scores = query.to(wide) @ key.to(wide).mT * scale
    if score_mod is not flex._identity:
        scores = _at_each_position(score_mod, scores.shape, [scores], score_operands)
    if (mask_mod := block_mask[-1]) is not flex.noop_mask:
        mask = _at_each_position(mask_mod, scores.shape, [], mask_operands)
        scores = torch.where(mask, scores, -math.inf)
    scores = scores if scores.is_floating_point() else scores.to(wide)
    weights = torch.ops.aten._safe_softmax(scores, -1)
    result = _laid_out_like(query, weights.to(query.dtype) @ value.to(query.dtype))
    return result, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)


def _at_each_position(
    function: Callable[..., Tensor],
    shape: torch.Size,
    scores: list[Tensor],
    operands: Sequence[Any],
) -> Tensor:
    call = _AnyDtypes(function).run if isinstance(function, fx.GraphModule) else function
    mapped = flex._vmap_for_bhqkv(call, (0,) * len(scores), (None,) * len(operands))
    positions = [torch.arange(size) for size in shape]
    with TransformGetItemToIndex():
        return mapped(*scores, *positions, *operands)


class _AnyDtypes(fx.Interpreter):
    """The graphs are traced for narrower positions and scores than eager gives them."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        is_check = target is torch.ops.aten._assert_tensor_metadata.default
        return None if is_check else super().call_function(target, args, kwargs)


def _laid_out_like(query: Tensor, result: Tensor) -> Tensor:
    """The model may take a view that only eager's strides allow."""
    leading: Sequence[Any] = query.stride()[:-1]
    strides = [n if type(n) is int else n.node.hint or math.inf for n in leading]
    order = [*sorted(range(len(strides)), key=lambda axis: -strides[axis]), len(strides)]
    if order == sorted(order):
        return result
    return result.permute(order).contiguous().permute([*map(order.index, sorted(order))])


class DeferredBlockMask(flex.BlockMask):
    """Computes its tables only if the model reads one, since they branch on many sizes.

    `dense` is the mask at each position.
    """

    def __init__(self, make: Callable[[], flex.BlockMask], dense: Tensor, **known: Any) -> None:
        vars(self).update(known, _make=make, _dense=dense)

    def __getattr__(self, name: str) -> Any:
        if name not in flex.BlockMask.__annotations__:
            raise AttributeError(name)
        if _is_asked_by_attention():  # For a device or a batch size.
            return self._dense
        vars(self).update(vars(self._make()) | vars(self))
        return vars(self)[name]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._dense.shape[:2], *self.seq_lengths)

    def as_tuple(self, flatten: Any = True) -> Any:
        return (self.mask_mod,) if _is_asked_by_attention() else super().as_tuple(flatten)


def _is_asked_by_attention() -> bool:
    return sys._getframe(2).f_code is flex.flex_attention.__code__
