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
from lowering.execution.loaded import NativeExecutable

_CHUNK_BYTES = 4 << 20  # Enough work to be worth waking a thread for.


@dataclass
class _Packed:
    """An executable for one set of values of the weights."""

    executable: NativeExecutable
    fingerprint: list[Any]
    watchers: list[Any] = field(default_factory=list)


class PackedWeights:
    """One packed form for each live instance of the module. They all share one library."""

    def __init__(
        self,
        executable: NativeExecutable,
        fixed: Mapping[str, torch.Tensor],
        weights: Mapping[str, torch.Tensor],
        threads: int | None,
    ) -> None:
        self._fixed, self._names, self._threads = fixed, list(weights), threads
        self._latest = _Packed(executable, _fingerprint(list(weights.values()), threads))
        self._instances: dict[tuple[int, ...], _Packed] = {}

    def get(self, weights: Sequence[torch.Tensor]) -> NativeExecutable:
        """Raises ArgumentError if the code relies on a fact that no longer holds of them."""
        if not weights:
            return self._latest.executable
        storages = [weight.untyped_storage() for weight in weights]
        # The key only says where to look. The fingerprint alone decides.
        key = tuple(map(id, storages))
        fingerprint = _fingerprint(weights, self._threads)
        packed = self._instances.get(key)
        if packed is not None and packed.fingerprint == fingerprint:
            return packed.executable
        latest = self._latest
        executable = latest.executable
        if latest.fingerprint != fingerprint:
            executable = copy.copy(executable)
            executable.update_weights(
                {**self._fixed, **dict(zip(self._names, weights, strict=True))}
            )
        evict = functools.partial(_evict, weakref.ref(self), key)
        packed = _Packed(executable, fingerprint, [weakref.ref(s, evict) for s in storages])
        self._instances[key] = self._latest = packed
        return executable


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
