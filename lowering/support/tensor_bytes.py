"""Reads a safetensors file as bytes, with NumPy alone."""

import contextlib
import json
import mmap
import tempfile
from collections.abc import Container, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

_ALIGNMENT = 64  # From runtime/lowering_abi.h.
_LENGTH_BYTES = 8
# Linux maps a file in chunks as large as they were written, when any part of one is read.
_CHUNK_BYTES = 64 * 1024


def read_layout(file: BinaryIO) -> tuple[bytes, dict[str, range]]:
    """All that comes before the tensors, and where in the file each of them is."""
    length = file.read(_LENGTH_BYTES)
    table = file.read(int.from_bytes(length, "little"))
    offsets = {name: entry.get("data_offsets") for name, entry in json.loads(table).items()}
    start = file.tell()
    return length + table, {n: range(start + x[0], start + x[1]) for n, x in offsets.items() if x}


def read_bytes(path: Path, on_demand: Container[str]) -> dict[str, np.ndarray]:
    """Aligned copies of each tensor's bytes. Those `on_demand` take memory only as they are read.

    safetensors itself would map the whole file, and so hold everything twice while it is copied.
    """
    with open(path, "rb") as file:
        spans = read_layout(file)[1]
        large = {n: s for n, s in spans.items() if n in on_demand and len(s) >= _CHUNK_BYTES}
        tensors = {}
        # Without room for a temporary file, memory will do.
        with contextlib.suppress(OSError):
            tensors = _map_copies(file, large) if large else {}
        for name in spans.keys() - tensors.keys():
            tensors[name] = _allocate(len(spans[name]))
            file.seek(spans[name].start)
            if file.readinto(tensors[name].data) != len(spans[name]):
                raise ValueError(f"{name} is cut short")
    return tensors


def _allocate(size: int) -> np.ndarray:
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:size]


def _map_copies(file: BinaryIO, spans: Mapping[str, range]) -> dict[str, np.ndarray]:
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
        name: np.frombuffer(mapped, dtype=np.uint8, count=len(spans[name]), offset=offset)
        for name, offset in offsets.items()
    }
