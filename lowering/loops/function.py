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
    """Concatenates the chunks that `body_fn(i, *args)` returns. See docs/loops.md.

    Args:
        n_iter: The number of iterations: an int, a `SymInt` or a 0-d integer tensor.
        body_fn: Takes `i` as a 0-d int64 tensor. It returns a tensor or a flat tuple of tensors,
            none of them 0-d, and so does the loop. Their sizes may depend on data.
        args: A tuple of further arguments for the body, which may be empty.
        reduction_dim: For each output, the dimension along which it grows. It may be negative, and
            is 0 by default. One int serves every output.
        max_sizes: Likewise, the most that this dimension may reach. It gives static buffers.

    Example:
        >>> lowering.loop_for(3, lambda i, x: x[: i + 1], (torch.arange(5),))
        tensor([0, 0, 1, 0, 1, 2])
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
