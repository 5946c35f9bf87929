"""Turns the names given on the command line into models and module classes."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lowering.errors import ArgumentError
from lowering.execution.artifact import is_artifact
from lowering.foreign import is_stablehlo
from lowering.program.data import is_saved_program
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source
from lowering.support import users_code


def read_source(name: str) -> Source:
    if name == "-":
        return Source(sys.stdin.buffer.read())
    is_model_file = (name.lower().endswith(".pt2") or is_stablehlo(name)) and Path(name).is_file()
    if is_saved_program(name) or is_model_file:
        return Source(name)
    if is_artifact(name):
        raise ArgumentError(f"{name} is compiled already: use `lowering run`")
    if not users_code.is_reference(name):
        problem = "is not a model" if Path(name).exists() else "does not exist"
        raise ArgumentError(
            f"{name} {problem}: expected model.pt2, file.py:factory, a saved program, or StableHLO "
            "in a .mlir or .mlirbc file"
        )
    factory = users_code.look_up(name)
    with users_code.reporting(users_code.place_of(name)):
        made = factory()
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise ArgumentError(f"{name} must return (model, args) or (model, args, dynamic_shapes)")
    return Source(made[0], made[1], dynamic_shapes=made[2] if len(made) == 3 else None)


def read_preserve(lists: Sequence[str] | None) -> Sequence[Any]:
    if lists is None:
        return DEFAULT_PRESERVE
    preserve: list[Any] = []
    for name in map(str.strip, ",".join(lists).split(",")):
        if name == "default":
            preserve += DEFAULT_PRESERVE
        elif name not in ("none", ""):
            # Ops and module paths stay names.
            preserve.append(users_code.look_up(name) if users_code.is_reference(name) else name)
    return preserve
