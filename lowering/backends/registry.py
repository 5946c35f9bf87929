"""Finds the back end behind a `target` argument."""

import importlib.metadata
from collections.abc import Callable, Collection

import torch

from lowering.backends.interface import BackendCore, Claim
from lowering.backends.native import NativeBackend, plain_backend
from lowering.errors import ArgumentError, ToolError
from lowering.machine.gpus import checked_gpu_target, gpu_target
from lowering.machine.target import LEVELS, Target, is_cuda
from lowering.support import users_code

_GROUP = "lowering.targets"
# Listing the entry points is slow, and no package should take these names.
_BUILT_IN = {"cpu": None, "cuda": gpu_target(), "cuda-sim": gpu_target(simulated=True), **LEVELS}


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
    _check_element_types(backend)
    return backend


def _check_element_types(backend: BackendCore) -> None:
    if (types := backend.element_types) is None:
        return
    if not isinstance(types, Collection) or not all(isinstance(x, torch.dtype) for x in types):
        raise ArgumentError(
            f"the element_types of the target '{backend}' must be a collection of torch dtypes, "
            f"or None for all; got {types!r}"
        )
    if isinstance(backend, NativeBackend):
        raise ArgumentError(f"the target '{backend}' has every dtype; leave its element_types None")


def _load(name: object) -> BackendCore:
    if isinstance(name, type) and issubclass(name, BackendCore):
        return _make(name.__name__, name.__qualname__, lambda: name)
    if isinstance(name, str) and users_code.is_reference(name):
        defined = users_code.look_up(name)
        return _make(name, name.rpartition(":")[2], lambda: defined)
    entries = importlib.metadata.entry_points(group=_GROUP)
    found = {entry.value: entry for entry in entries if entry.name == name}
    if not found:
        known = ", ".join(map(repr, sorted({*_BUILT_IN, *entries.names})))
        raise ArgumentError(
            f"unknown target {name!r}: expected one of {known}, file.py:name, a lowering.Target "
            "or a lowering.Backend"
        )
    if len(found) > 1:
        raise ArgumentError(f"the target {name!r} is both {' and '.join(found)}; uninstall one")
    (entry,) = found.values()
    backend = _make(entry.name, entry.value, entry.load)
    backend.name = backend.name or entry.name
    return backend


def _make(name: str, origin: str, load: Callable[[], object]) -> BackendCore:
    """`load` gives a back end, its class, or a function that makes one."""
    try:
        found = load()
        backend = found() if callable(found) and not isinstance(found, BackendCore) else found
    except Exception as error:
        raise ToolError(f"the target {name!r} cannot be loaded from {origin}: {error}") from error
    if not isinstance(backend, BackendCore):
        raise ToolError(f"the target {name!r} needs {origin}() to give a lowering.Backend")
    return backend
