"""Runs a loop on real tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from lowering.loops import contract, shapes
from lowering.loops.contract import Layout


# After a graph break, Dynamo would otherwise unroll this loop.
@torch._disable_dynamo
def run(
    body: Callable[..., Any], n_iter: Any, *operands: Any, dims: Any = None, max_sizes: Any = None
) -> Any:
    contract.check_count(n_iter)
    contract.check_count(count := int(n_iter))
    returned = body(_index(0), *operands) if count else _empty_chunks(body, operands)
    first = contract.chunks_of(returned)
    layout = Layout.of(first, dims, max_sizes)
    rows = [first, *(contract.chunks_of(body(_index(i), *operands)) for i in range(1, count))]
    for i, row in enumerate(rows):
        _check_agreement(first, row, i, layout.dims)
    if not count:
        rows = [tuple(x.narrow(dim, 0, 0) for x, dim in zip(first, layout.dims, strict=True))]
    columns = zip(*rows, strict=True)
    results = [torch.cat(column, dim) for column, dim in zip(columns, layout.dims, strict=True)]
    for output, bound in enumerate(layout.max_sizes or ()):
        dim = layout.dims[output]
        if (size := results[output].size(dim)) > bound:
            raise contract.failed_check(f"{contract.overflow(output, dim, bound)}: it is {size}")
    return contract.shaped_like(returned, [result.contiguous() for result in results])


def _index(i: int) -> torch.Tensor:
    return torch.scalar_tensor(i, dtype=torch.int64, device="cpu")


def _check_agreement(
    first: Sequence[torch.Tensor], row: Sequence[torch.Tensor], i: int, dims: Sequence[int]
) -> None:
    if len(row) != len(first):
        raise contract.failed_check(
            f"body_fn has {len(first)} outputs in iteration 0, but {len(row)} in iteration {i}"
        )
    for output, (a, b, dim) in enumerate(zip(first, row, dims, strict=True)):
        if a.dtype != b.dtype or a.dim() != b.dim():
            raise contract.failed_check(
                f"output {output} is a {a.dim()}-d {a.dtype} tensor in iteration 0, "
                f"but a {b.dim()}-d {b.dtype} one in iteration {i}"
            )
        for axis, (expected, size) in enumerate(zip(a.shape, b.shape, strict=True)):
            if size != expected and axis != dim:
                raise contract.failed_check(
                    f"{contract.disagreement(output, dim, axis)}: "
                    f"it is {expected} in iteration 0, but {size} in iteration {i}"
                )


def _empty_chunks(body: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Chunks for a loop that has no iteration, whose data may not bear even a first one."""
    try:
        return shapes.sketch(body, operands)
    except Exception:  # Fake tensors cannot run all code, such as a branch on a value.
        try:
            return body(_index(0), *operands)
        except Exception as error:
            raise contract.misuse(
                "with no iteration, the results take their ranks and dtypes from a trial of "
                f"body_fn, which failed: {type(error).__name__}: {error}"
            ) from error
