"""Writes tensors as safetensors."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch


def write_file(tensors: dict[str, torch.Tensor], path: str | Path) -> None:
    """The tensors are dense, and share no memory."""
    for name, tensor in tensors.items():
        if tensor.is_complex() and tensor.dtype != torch.complex64:
            raise safetensors.SafetensorError(
                f"safetensors cannot hold '{name}', which is {tensor.dtype}; use complex64, or "
                "the pairs that torch.view_as_real gives"
            )
    safetensors.torch.save_file(tensors, path)


def save_tensors(tensors: Mapping[str, torch.Tensor], path: Path) -> None:
    # safetensors refuses tensors that share memory, so only those are copied.
    storages = set()
    separate = {}
    for name, tensor in tensors.items():
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        storage = dense.untyped_storage().data_ptr()
        separate[name] = dense.clone() if storage in storages else dense
        storages.add(storage)
    # A loaded program maps this file, so it is replaced and never overwritten in place.
    partial = path.with_suffix(".partial")
    partial.touch()
    mode = partial.stat().st_mode
    write_file(separate, partial)
    # safetensors makes its file private, whatever the umask.
    partial.chmod(mode)
    partial.replace(path)
