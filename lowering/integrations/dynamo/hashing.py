"""Hashes the bytes of tensors, on several threads."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
import xxhash

from lowering.calling.sharing import span
from lowering.execution.library import sparing_a_core

_CHUNK_BYTES = 4 << 20  # Enough work to be worth waking a thread for.


class Hashing:
    """Each thread takes the next chunk that is left, since their sizes differ."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._forms = [(x.dtype, x.shape, x.stride()) for x in tensors]
        self._chunks: list[tuple[int, int]] = []
        for tensor in tensors:
            start, size = tensor.data_ptr(), span(tensor) * tensor.element_size()
            places = range(0, size, _CHUNK_BYTES)
            self._chunks += [(start + at, min(_CHUNK_BYTES, size - at)) for at in places]
        self.bytes = sum(size for _, size in self._chunks)
        self._digests, self._left = [b""] * len(self._chunks), iter(range(len(self._chunks)))
        self._helpers: list[Future[None]] = []

    def start(self, threads: int) -> None:
        with contextlib.suppress(RuntimeError):  # The pool closes when the main thread ends.
            for _ in range(threads - len(self._helpers)):
                self._helpers.append(_pool(os.getpid()).submit(self._help))

    def finish(self, threads: int) -> list[Any]:
        """The fingerprint. The tensors must live until this has returned."""
        self.start(min(threads, self.bytes // _CHUNK_BYTES) - 1)
        try:
            self._work()
        finally:
            for helper in self._helpers:
                helper.result()
        return [self._digests, self._forms]

    def _help(self) -> None:
        with sparing_a_core():
            self._work()

    def _work(self) -> None:
        for index in self._left:
            address, size = self._chunks[index]
            memory = (ctypes.c_char * size).from_address(address)
            self._digests[index] = xxhash.xxh3_128(memoryview(memory)).digest()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="lowering-hash")
