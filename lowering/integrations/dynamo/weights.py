"""Keeps weights packed for as long as their bytes stay the same.

Version counters miss writes through `.data`, NumPy and raw pointers, so every call hashes the
weights. That reads them once, where packing reads, rearranges and writes them.
"""

import contextlib
import copy
import ctypes
import functools
import os
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
import xxhash

from lowering.calling.sharing import span
from lowering.execution.executable import Executable
from lowering.integrations.dynamo import layout

_CHUNK_BYTES = 4 << 20  # Enough work to be worth waking a thread for.


@dataclass
class Packed:
    """An executable for one set of values of the weights."""

    executable: Executable
    fingerprint: list[Any]
    watchers: list[Any] = field(default_factory=list)
    copies: dict[str, torch.Tensor] | None = None

    def snapshot(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Copies for backward, shared by all the calls that see these values."""
        if self.copies is None:
            self.copies = {name: layout.copy_of(weight) for name, weight in weights.items()}
        return self.copies


class PackedWeights:
    """One packed form for each live instance of the module. They all share one library."""

    def __init__(
        self, executable: Executable, weights: Mapping[str, torch.Tensor], threads: int | None
    ) -> None:
        self._threads = threads
        self._latest = Packed(executable, _fingerprint(list(weights.values()), threads))
        self._instances: dict[tuple[int, ...], Packed] = {}

    def get(self, weights: Mapping[str, torch.Tensor]) -> Packed:
        storages = [weight.untyped_storage() for weight in weights.values()]
        # The key only says where to look. The fingerprint alone decides.
        key = tuple(map(id, storages))
        fingerprint = _fingerprint(list(weights.values()), self._threads)
        packed = self._instances.get(key)
        if packed is not None and packed.fingerprint == fingerprint:
            return packed
        latest = self._latest
        executable = latest.executable
        if latest.fingerprint != fingerprint:
            executable = copy.copy(executable)
            executable.update_weights(weights)
        evict = functools.partial(_evict, weakref.ref(self), key)
        packed = Packed(executable, fingerprint, [weakref.ref(s, evict) for s in storages])
        self._instances[key] = self._latest = packed
        return packed


def _evict(owner: "weakref.ref[PackedWeights]", key: tuple[int, ...], _storage: object) -> None:
    if (weights := owner()) is not None:
        weights._instances.pop(key, None)


def _fingerprint(tensors: Sequence[torch.Tensor], threads: int | None) -> list[Any]:
    chunks = []
    for tensor in tensors:
        start, size = tensor.data_ptr(), span(tensor) * tensor.element_size()
        chunks += [
            (start + at, min(_CHUNK_BYTES, size - at)) for at in range(0, size, _CHUNK_BYTES)
        ]
    total = sum(size for _, size in chunks)
    count = max(1, min(threads or torch.get_num_threads(), total // _CHUNK_BYTES))
    # Each thread takes the next chunk that is left, since their sizes differ.
    digests, left = [b""] * len(chunks), iter(range(len(chunks)))

    def work() -> None:
        for index in left:
            address, size = chunks[index]
            memory = (ctypes.c_char * size).from_address(address)
            digests[index] = xxhash.xxh3_128(memoryview(memory)).digest()

    helpers = []
    with contextlib.suppress(RuntimeError):  # The pool closes when the main thread ends.
        helpers = [_pool(os.getpid()).submit(work) for _ in range(count - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            helper.result()
    return [digests, [(t.dtype, t.shape, t.stride()) for t in tensors]]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="lowering-hash")
