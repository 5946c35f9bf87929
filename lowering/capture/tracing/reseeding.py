"""Notes where a model sets PyTorch's generator, which its graph does not show."""

from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram

from lowering.capture.patches import hooks
from lowering.program.origin import current_place

_PLACES = "lowering_reseeds"  # On a program's module.


def noted(export: Callable[[], ExportedProgram]) -> ExportedProgram:
    found = []

    def note(*_: Any) -> torch.Generator:
        found.append(current_place())
        return torch.default_generator

    with hooks.reseeding(note):
        program = export()
    program.graph_module.meta[_PLACES] = found
    return program


def places(program: ExportedProgram) -> list[str]:
    return program.graph_module.meta.get(_PLACES, [])
