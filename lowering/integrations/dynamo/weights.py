"""Keeps weights packed for as long as their bytes stay the same.

Version counters miss writes through `.data`, NumPy and raw pointers, so every call hashes the
weights. That reads them once, where packing reads, rearranges and writes them. Large weights are
hashed while the code runs, whose results are dropped if they turn out to have changed.
"""

import contextlib
import copy
import functools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from lowering.errors import ArgumentError, CheckError
from lowering.execution.loaded import NativeExecutable
from lowering.integrations.dynamo.hashing import Hashing

_T = TypeVar("_T")
_THREADS_PER_HASHER = 4
_LEAST_OVERLAPPED_BYTES = 16 << 20


class Unfit(Exception):
    """The code relies on a fact that no longer holds of the weights."""


@dataclass
class _Packed:
    """An executable for one set of values of the weights."""

    executable: NativeExecutable
    fingerprint: list[Any]
    watchers: list[Any] = field(default_factory=list)
    has_lasted: bool = False  # Whether a later call has found the same bytes.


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
        self._latest = _Packed(executable, Hashing([*weights.values()]).finish(threads or 1))
        self._instances: dict[tuple[int, ...], _Packed] = {}

    def run(
        self, weights: Sequence[torch.Tensor], call: Callable[[NativeExecutable], _T], writes: bool
    ) -> _T:
        """What `call` gives with these weights. Unless it `writes`, it may be called twice."""
        if not weights:
            return call(self._latest.executable)
        storages = [weight.untyped_storage() for weight in weights]
        # The key only says where to look. The fingerprint alone decides.
        packed, hashing = self._instances.get(tuple(map(id, storages))), Hashing(weights)
        threads, results = self._threads or torch.get_num_threads(), list[_T]()
        may_overlap = threads > 1 and hashing.bytes >= _LEAST_OVERLAPPED_BYTES and not writes
        try:
            # A few threads draw all that memory can give, while the others compute.
            if packed and packed.has_lasted and may_overlap:
                hashing.start(math.ceil(threads / _THREADS_PER_HASHER))
                with contextlib.suppress(CheckError):
                    results.append(call(packed.executable))
        finally:
            fingerprint = hashing.finish(threads)
        if packed is None or packed.fingerprint != fingerprint:
            results.clear()
            return call(self._pack(weights, storages, fingerprint))
        packed.has_lasted = True
        return results[0] if results else call(packed.executable)

    def _pack(
        self, weights: Sequence[torch.Tensor], storages: Sequence[Any], fingerprint: list[Any]
    ) -> NativeExecutable:
        key = tuple(map(id, storages))
        latest = self._latest
        executable = latest.executable
        if latest.fingerprint != fingerprint:
            executable = copy.copy(executable)
            named = dict(zip(self._names, weights, strict=True))
            try:
                executable.update_weights({**self._fixed, **named})
            except ArgumentError as error:
                raise Unfit from error
        evict = functools.partial(_evict, weakref.ref(self), key)
        packed = _Packed(executable, fingerprint, [weakref.ref(s, evict) for s in storages])
        self._instances[key] = self._latest = packed
        return executable


def _evict(owner: "weakref.ref[PackedWeights]", key: tuple[int, ...], _storage: object) -> None:
    if (weights := owner()) is not None:
        weights._instances.pop(key, None)
