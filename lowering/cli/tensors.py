"""The inputs and outputs of `lowering run` and `lowering verify`."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from lowering.calling.frameworks import dtype_name
from lowering.calling.signature import Signature
from lowering.errors import ArgumentError, FormatError
from lowering.support.drafts import replacing_file
from lowering.support.tensor_files import as_bytes, read_file

_VALUES_SHOWN = 6


def read_inputs(
    path: Path | None, signature: Signature, example: Sequence[torch.Tensor] | None
) -> list[torch.Tensor]:
    """`main`'s inputs, checked."""
    expected = ", ".join(f"{spec.name}: {spec}" for spec in signature.inputs)
    if path is None:
        if example is None and signature.inputs:
            raise ArgumentError(f"there is no example to run: give --inputs a file of {expected}")
        return _checked(signature, example or ())
    try:
        stored = read_file(path)
    except OSError as error:
        raise FormatError(f"cannot read {path} as safetensors: {error}") from error
    names = [spec.name for spec in signature.inputs]
    if set(stored) != set(names):
        raise ArgumentError(f"{path} holds {', '.join(stored) or 'nothing'}; expected {expected}")
    return _checked(signature, [stored[name] for name in names])


def write_outputs(path: str, outputs: dict[str, torch.Tensor]) -> None:
    try:
        with replacing_file(path) as new:
            new.write_bytes(as_bytes(outputs))
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error}") from error


def describe(tensor: torch.Tensor) -> str:
    first = tensor.flatten()[:_VALUES_SHOWN].tolist()
    values = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in first]
    values += ["..."] * (tensor.numel() > _VALUES_SHOWN)
    dtype = dtype_name(tensor.dtype)
    return f"{dtype}{list(tensor.shape)} = [{', '.join(values)}]"


def as_call(
    signature: Signature, tensors: Sequence[torch.Tensor]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments and keywords that `main`'s inputs stand for."""
    remaining = iter(tensors)
    taken = {"tensor": lambda: next(remaining), "number": lambda: int(next(remaining))}
    leaves = (taken[x.kind]() if x.kind in taken else x.value for x in signature.input_leaves)
    kwargs = {name: spec.build(leaves) for name, spec in signature.arguments.items()}
    by_position = list(itertools.takewhile(kwargs.__contains__, signature.positional))
    return [kwargs.pop(name) for name in by_position], kwargs


def _checked(signature: Signature, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return signature.flatten(*as_call(signature, tensors))
