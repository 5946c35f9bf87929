"""Writes tensors as safetensors."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch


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
    safetensors.torch.save_file(separate, partial)
    # safetensors makes its file private, whatever the umask.
    partial.chmod(mode)
    partial.replace(path)
