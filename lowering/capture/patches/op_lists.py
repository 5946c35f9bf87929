"""Spares each export a fixed cost that is about half of a small model's time."""

from typing import Any

import torch
from torch._export import utils

from lowering.capture.patches.registry import Context, Stage, patch, replaced

_looked_up: list[str] = []


@patch(Stage.ALWAYS)
def composite_ops_looked_up_once() -> Context:
    """PyTorch looks up the composite ops of all namespaces again for each namespace."""

    def if_any_is_new(look_up: Any) -> None:
        names = torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd")
        if names != _looked_up:
            look_up()
            _looked_up[:] = names

    return replaced(utils, "_materialize_cpp_cia_ops", if_any_is_new)
