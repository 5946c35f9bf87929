"""Finds the back end behind a `target` argument."""

import importlib.metadata
from collections.abc import Callable

from lowering.backends import cuda
from lowering.backends.cpu import CpuBackend
from lowering.backends.interface import Backend, Claim
from lowering.errors import ArgumentError, ToolError
from lowering.target import Target, is_cuda

_GROUP = "lowering.targets"
# Listing the entry points is slow, and no package should take these names.
_BUILT_IN: dict[str, Callable[[], Backend]] = {
    "cpu": CpuBackend,
    "cuda": cuda.CudaBackend,
    "cuda-sim": cuda.simulator,
}


def find_backend(target: object) -> Backend:
    if isinstance(target, Target):
        return cuda.backend_for(target) if is_cuda(target) else CpuBackend(machine=target)
    if isinstance(target, str) and target in _BUILT_IN:
        return _BUILT_IN[target]()
    backend = target if isinstance(target, Backend) else _load(target)
    claims = backend.claims
    if not isinstance(claims, tuple | list) or not all(isinstance(x, Claim) for x in claims):
        raise ArgumentError(
            f"the claims of the target '{backend}' must be a list of lowering.Claim"
        )
    return backend


def _load(name: object) -> Backend:
    entries = importlib.metadata.entry_points(group=_GROUP)
    found = {entry.value: entry for entry in entries if entry.name == name}
    if not found:
        known = ", ".join(map(repr, sorted({*_BUILT_IN, *entries.names})))
        raise ArgumentError(
            f"unknown target {name!r}: expected one of {known}, a lowering.Target or an instance "
            "of lowering.Backend"
        )
    if len(found) > 1:
        raise ArgumentError(f"the target {name!r} is both {' and '.join(found)}; uninstall one")
    (entry,) = found.values()
    try:
        backend = entry.load()()
    except Exception as error:
        raise ToolError(
            f"the target {name!r} cannot be loaded from {entry.value}: {error}"
        ) from error
    if not isinstance(backend, Backend):
        raise ToolError(f"the target {name!r} needs {entry.value}() to give a lowering.Backend")
    backend.name = backend.name or entry.name
    return backend
