"""Writes and reads tensors as safetensors. Every failure is an OSError."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import safetensors.torch
import torch


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error


@_as_os_errors()
def read_file(path: Path) -> dict[str, torch.Tensor]:
    return safetensors.torch.load_file(path)


@_as_os_errors()
def write_file(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """The tensors are dense, and share no memory."""
    _check_dtypes(tensors)
    # safetensors makes its file private, whatever the umask.
    path.touch()
    mode = path.stat().st_mode
    safetensors.torch.save_file(tensors, path)
    path.chmod(mode)


@_as_os_errors()
def as_bytes(tensors: dict[str, torch.Tensor]) -> bytes:
    """What `write_file` writes. That would put a file in the place of a pipe or a device."""
    _check_dtypes(tensors)
    return safetensors.torch.save(tensors)


def _check_dtypes(tensors: Mapping[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.is_complex() and tensor.dtype != torch.complex64:
            raise OSError(
                f"safetensors cannot hold '{name}', which is {tensor.dtype}; use complex64, or "
                "the pairs that torch.view_as_real gives"
            )


def save_tensors(tensors: Mapping[str, torch.Tensor], path: Path) -> None:
    # safetensors refuses tensors that share memory, so only those are copied.
    storages = set()
    separate = {}
    for name, tensor in tensors.items():
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        storage = dense.untyped_storage().data_ptr()
        separate[name] = dense.clone() if storage in storages else dense
        storages.add(storage)
    write_file(separate, path)
