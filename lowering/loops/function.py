"""`lowering.loop_for`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._guards import active_fake_mode
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from lowering.loops import contract, dynamo, eager, op

dynamo.register()


def loop_for(
    n_iter: int | torch.SymInt | torch.Tensor,
    body_fn: Callable[..., Any],
    args: Sequence[Any],
    reduction_dim: int | Sequence[int] | None = None,
    *,
    max_sizes: int | Sequence[int] | None = None,
) -> Any:
    """Concatenates what `body_fn(i, *args)` returns for each `i` in `range(n_iter)`.

    `i` is a 0-d int64 tensor. The body returns a tensor or a tuple of them, and so does the loop.
    Each output grows along its entry of `reduction_dim`, 0 by default, by an amount that may depend
    on data. `max_sizes` bounds those lengths, which gives the exported loop static buffers. One
    int serves every output.
    """
    if not isinstance(args, tuple | list):
        raise contract.misuse(f"args is a {type(args).__name__}; pass a tuple such as (x,)")
    if not callable(body_fn):
        raise contract.misuse(f"body_fn is a {type(body_fn).__name__}; pass a function")

    def body(i: torch.Tensor) -> Any:
        return body_fn(i, *args)

    if torch.compiler.is_dynamo_compiling():
        return op.LOOP_FOR(body, n_iter, dims=reduction_dim, max_sizes=max_sizes)
    if active_fake_mode() is None:
        return eager.run(body, n_iter, dims=reduction_dim, max_sizes=max_sizes)
    if tracing := get_proxy_mode():
        # Dispatching would hide from the body the function modes that export has entered.
        return op.record(tracing, body, n_iter, dims=reduction_dim, max_sizes=max_sizes)
    return op.LOOP_FOR(body, n_iter, dims=reduction_dim, max_sizes=max_sizes)
