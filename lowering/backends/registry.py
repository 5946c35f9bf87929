"""Finds the back end behind a `target` argument."""

import importlib.metadata

from lowering.backends.interface import BackendCore, Claim
from lowering.backends.native import plain_backend
from lowering.errors import ArgumentError, ToolError
from lowering.machine.gpus import checked_gpu_target, gpu_target
from lowering.machine.target import Target, is_cuda

_GROUP = "lowering.targets"
# Listing the entry points is slow, and no package should take these names.
_BUILT_IN = {"cpu": None, "cuda": gpu_target(), "cuda-sim": gpu_target(simulated=True)}


def find_backend(target: object) -> BackendCore:
    if isinstance(target, Target):
        return plain_backend(checked_gpu_target(target) if is_cuda(target) else target)
    if isinstance(target, str) and target in _BUILT_IN:
        return plain_backend(_BUILT_IN[target])
    backend = target if isinstance(target, BackendCore) else _load(target)
    claims = backend.claims
    if not isinstance(claims, tuple | list) or not all(isinstance(x, Claim) for x in claims):
        raise ArgumentError(
            f"the claims of the target '{backend}' must be a list of lowering.Claim"
        )
    return backend


def _load(name: object) -> BackendCore:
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
    if not isinstance(backend, BackendCore):
        raise ToolError(f"the target {name!r} needs {entry.value}() to give a lowering.Backend")
    backend.name = backend.name or entry.name
    return backend
