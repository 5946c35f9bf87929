"""Ops that make a tensor, or copy one into another type or shape."""

from typing import Any

import torch

from lowering.importer import sizes
from lowering.importer.registry import Call, rule
from lowering.importer.rules.arithmetic import scaled
from lowering.importer.tensor import Tensor


# Uninitialised tensors are zeros, so that old memory is never exposed.
@rule("zeros", "zeros_like", "new_zeros", "zero")
@rule("empty.memory_format", "empty_like", "empty_permuted", "empty_strided", "new_empty")
def zeros(op: Call, *_: Any) -> Tensor:
    return op.builder.full(op.shape, 0, op.dtype)


@rule("ones", "ones_like", "new_ones")
def ones(op: Call, *_: Any) -> Tensor:
    return op.builder.full(op.shape, 1, op.dtype)


@rule("full", "full_like", "fill.Scalar", "fill.Tensor", "copy")
def full(op: Call, _shape: Any, value: Any, *_: Any) -> Tensor:
    return op.builder.full(op.shape, value, op.dtype)


@rule("new_full")
def new_full(op: Call, _like: Tensor, _shape: Any, value: Any, *_: Any) -> Tensor:
    return op.builder.full(op.shape, value, op.dtype)


@rule("scalar_tensor")
def scalar(op: Call, value: Any, *_: Any) -> Tensor:
    return op.builder.tensor(value, op.dtype)


@rule("_to_copy", "clone", "alias", "detach", "lift_fresh_copy", "prims::convert_element_type")
def convert(op: Call, x: Any, *_: Any) -> Tensor:
    return op.builder.tensor(x, op.dtype)


@rule("arange")
def count(op: Call, *_: Any) -> Tensor:
    return _progression(op, 0, 1)


@rule("arange.start")
def count_from(op: Call, start: Any, *_: Any) -> Tensor:
    return _progression(op, start, 1)


@rule("arange.start_step")
def count_by(op: Call, start: Any, _end: Any, step: Any, *_: Any) -> Tensor:
    return _progression(op, start, step)


@rule("prims::iota")
def iota(op: Call, _length: Any, start: Any, step: Any, *_: Any) -> Tensor:
    return _progression(op, start, step)


def _progression(op: Call, start: Any, step: Any) -> Tensor:
    # Eager accumulates in 64 bits and rounds once.
    is_exact = sizes.is_static((start, step)) or not op.dtype.is_floating_point
    steps = scaled(
        op.builder.iota(op.shape[0]).to(torch.int64 if is_exact else torch.float64), step
    )
    return steps if start == 0 else steps + start
