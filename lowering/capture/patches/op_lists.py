"""Spares each export fixed costs that are most of a small model's time."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._export import utils
from torch.export import decomp_utils, exported_program

from lowering.capture.patches.registry import Stage, patch, replaced

_DEVICES = ("CPU", "CUDA", "Meta")
_looked_up: list[str] = []


@patch(Stage.ALWAYS)
@contextlib.contextmanager
def composite_ops_looked_up_once() -> Iterator[None]:
    """PyTorch looks up the composite ops of all namespaces again for each namespace."""

    def at_once(collect: Any) -> Any:
        names = torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd")
        if names != _looked_up:
            utils._materialize_cpp_cia_ops()
            _looked_up[:] = names
        with replaced(utils, "_materialize_cpp_cia_ops", lambda _: None):
            return collect()

    with (
        replaced(decomp_utils, "_collect_all_valid_cia_ops", at_once),
        replaced(exported_program, "_collect_all_valid_cia_ops", at_once),
    ):
        yield


@patch(Stage.ALWAYS)
@contextlib.contextmanager
def kernels_for_traced_devices() -> Iterator[None]:
    """Export gives each composite op a kernel for each of a dozen devices, every time."""
    with contextlib.ExitStack() as stack:
        for name in ("_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE", "_BACKEND_KEYS_TO_OVERRIDE"):
            keys = [key for key in getattr(exported_program, name) if key.name.endswith(_DEVICES)]
            stack.enter_context(mock.patch.object(exported_program, name, keys))
        yield
