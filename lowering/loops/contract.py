"""What a loop asks of its arguments and of its chunks, in eager and under every tracer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lowering.errors import ArgumentError, CheckError
from lowering.program.origin import current_place

NAME = "lowering.loop_for"

NEGATIVE_COUNT = "the trip count n_iter is negative"


def disagreement(output: int, dim: int, axis: int) -> str:
    return (
        f"the iterations disagree on dimension {axis} of output {output}, "
        f"and may differ only in dimension {dim}"
    )


def overflow(output: int, dim: int, bound: int) -> str:
    return f"dimension {dim} of output {output} exceeds {bound}, its entry of max_sizes"


def misuse(rule: str) -> ArgumentError:
    return ArgumentError(f"{NAME}{current_place()}: {rule}")


def failed_check(rule: str) -> CheckError:
    return CheckError(f"{NAME}{current_place()}: {rule}")


def check_count(n_iter: Any) -> None:
    if isinstance(n_iter, torch.Tensor):
        dtype = n_iter.dtype
        if n_iter.dim() or dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
            raise misuse(
                f"n_iter is a {n_iter.dim()}-d {dtype} tensor; pass a 0-d integer one, or an int"
            )
    elif isinstance(n_iter, bool) or not isinstance(n_iter, int | torch.SymInt):
        raise misuse(f"n_iter is a {type(n_iter).__name__}; pass an int or a 0-d integer tensor")
    elif isinstance(n_iter, int) and n_iter < 0:
        raise failed_check(f"{NEGATIVE_COUNT}: {n_iter}")


def chunks_of(returned: Any) -> tuple[torch.Tensor, ...]:
    """What one call of the body returned, as a tuple."""
    chunks = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
    if not chunks:
        raise misuse("body_fn returned no tensor")
    for output, chunk in enumerate(chunks):
        if not isinstance(chunk, torch.Tensor):
            raise misuse(
                f"output {output} of body_fn is a {type(chunk).__name__}; "
                "return a tensor or a flat tuple of tensors"
            )
        if not chunk.dim():
            raise misuse(
                f"output {output} of body_fn is 0-d, so it cannot be concatenated; "
                "give it a dimension with unsqueeze(0)"
            )
    return chunks


def shaped_like(returned: Any, results: Sequence[torch.Tensor]) -> Any:
    """One tensor if the body returns one, and otherwise a tuple."""
    return results[0] if isinstance(returned, torch.Tensor) else tuple(results)


@dataclass(frozen=True)
class Layout:
    """For each output, the dimension that grows and its bound. The fields are the op's keywords."""

    dims: list[int]
    max_sizes: list[int] | None

    @staticmethod
    def of(chunks: Sequence[torch.Tensor], dims: Any, max_sizes: Any) -> "Layout":
        dims = _for_each_output("reduction_dim", 0 if dims is None else dims, len(chunks))
        for output, (chunk, dim) in enumerate(zip(chunks, dims, strict=True)):
            if not -chunk.dim() <= dim < chunk.dim():
                raise misuse(
                    f"reduction_dim {dim} is out of range for output {output}, "
                    f"which is {chunk.dim()}-d"
                )
        if max_sizes is not None:
            max_sizes = _for_each_output("max_sizes", max_sizes, len(chunks))
            if min(max_sizes) < 1:
                raise misuse(f"max_sizes is {max_sizes}; each bound must be at least 1")
        return Layout([dim % x.dim() for x, dim in zip(chunks, dims, strict=True)], max_sizes)


def _for_each_output(name: str, given: Any, count: int) -> list[int]:
    entries = list(given) if isinstance(given, tuple | list) else [given] * count
    if any(type(entry) is not int for entry in entries):
        raise misuse(f"{name} is {given!r}; pass a plain int, or a list with one for each output")
    if len(entries) != count:
        raise misuse(f"{name} has {len(entries)} entries, but body_fn has {count} outputs")
    return entries
