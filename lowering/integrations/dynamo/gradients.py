"""Gives compiled results a backward that computes the forward again in eager."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Call:
    results: Sequence[torch.Tensor]
    differentiable: Sequence[bool]
    recompute: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]


def attach(
    call: Call, inputs: Sequence[torch.Tensor], copies: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Backward reads `copies`, since eager allows later writes to an input that it did not save."""
    held = [
        _StandIn.apply(tensor, [copy]) if tensor.requires_grad else copy
        for tensor, copy in zip(inputs, copies, strict=True)
    ]
    return list(_Recomputed.apply(call, *held))


class _StandIn(torch.autograd.Function):
    """Has the copy's memory, and sends its gradient to the original."""

    @staticmethod
    def forward(ctx: Any, original: torch.Tensor, copy: list[torch.Tensor]) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return copy[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0], None


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.recompute = call.recompute
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        pairs = zip(call.results, call.differentiable, strict=True)
        ctx.mark_non_differentiable(*(result for result, wanted in pairs if not wanted))
        return tuple(call.results)

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, *gradients: Any) -> Any:
        inputs, is_higher_order = ctx.saved_tensors, torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            results = ctx.recompute(inputs)
        pairs = zip(results, gradients, strict=True)
        given = [(y, gradient) for y, gradient in pairs if gradient is not None and y.requires_grad]
        if not given:
            return (None,) * (1 + len(inputs))
        outputs, seeds = zip(*given, strict=True)
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(
            torch.autograd.grad(
                outputs, wanted, seeds, allow_unused=True, create_graph=is_higher_order
            )
        )
        return None, *(next(found) if tensor.requires_grad else None for tensor in inputs)
