"""Writes tensors as safetensors, and reads large ones back."""

import contextlib
import json
import mmap
import tempfile
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import safetensors.torch
import torch

_LENGTH_BYTES = 8
# Linux maps a file in chunks as large as they were written, when any part of one is read.
_CHUNK_BYTES = 64 * 1024


def write_file(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """The tensors are dense, and share no memory."""
    _check_dtypes(tensors)
    # safetensors makes its file private, whatever the umask.
    path.touch()
    mode = path.stat().st_mode
    safetensors.torch.save_file(tensors, path)
    path.chmod(mode)


def as_bytes(tensors: dict[str, torch.Tensor]) -> bytes:
    """What `write_file` writes. That would put a file in the place of a pipe or a device."""
    _check_dtypes(tensors)
    return safetensors.torch.save(tensors)


def _check_dtypes(tensors: Mapping[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.is_complex() and tensor.dtype != torch.complex64:
            raise safetensors.SafetensorError(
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


def read_layout(file: BinaryIO) -> tuple[bytes, dict[str, range]]:
    """All that comes before the tensors, and where in the file each of them is."""
    length = file.read(_LENGTH_BYTES)
    table = file.read(int.from_bytes(length, "little"))
    offsets = {name: entry.get("data_offsets") for name, entry in json.loads(table).items()}
    start = file.tell()
    return length + table, {n: range(start + x[0], start + x[1]) for n, x in offsets.items() if x}


def read_bytes(path: Path, names: Sequence[str], on_demand: Container[str]) -> list[torch.Tensor]:
    """Copies of the named tensors' bytes. Those `on_demand` take memory only as they are read.

    safetensors itself would map the whole file, and so hold everything twice while it is copied.
    """
    with open(path, "rb") as file:
        layout = read_layout(file)[1]
        spans = {name: layout[name] for name in names}
        large = {n: s for n, s in spans.items() if n in on_demand and len(s) >= _CHUNK_BYTES}
        tensors = {}
        # Without room for a temporary file, memory will do.
        with contextlib.suppress(OSError):
            tensors = _map_copies(file, large) if large else {}
        for name in spans.keys() - tensors.keys():
            tensors[name] = torch.empty(len(spans[name]), dtype=torch.uint8, device="cpu")
            file.seek(spans[name].start)
            if file.readinto(tensors[name].numpy().data) != len(spans[name]):
                raise ValueError(f"{name} is cut short")
    return [tensors[name] for name in names]


def _map_copies(file: BinaryIO, spans: Mapping[str, range]) -> dict[str, torch.Tensor]:
    """Maps a nameless copy, since whoever overwrote the file itself could crash a call."""
    offsets = {}
    with tempfile.TemporaryFile() as copy:
        for name, span in spans.items():
            offsets[name] = copy.seek(-copy.tell() % _CHUNK_BYTES, 1)
            file.seek(span.start)
            for done in range(0, len(span), _CHUNK_BYTES):
                copy.write(file.read(min(_CHUNK_BYTES, len(span) - done)))
        copy.flush()
        mapped = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_COPY)
    return {
        name: torch.frombuffer(mapped, dtype=torch.uint8, count=len(spans[name]), offset=offset)
        for name, offset in offsets.items()
    }
