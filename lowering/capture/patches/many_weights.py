"""Keeps the time of an export linear in the number of weights."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from torch.export import _trace, exported_program

from lowering.capture.patches.registry import Stage, patch, replaced

_STEP = "_populate_param_buffer_metadata_to_new_gm"


@patch(Stage.EXPORT, Stage.DECOMPOSE)
@contextlib.contextmanager
def tables_built_once() -> Iterator[None]:
    """PyTorch reads these two properties for each weight, and each read goes through them all."""

    def with_tables(populate: Any, metadata: Any, module: Any, signature: Any) -> None:
        tables = SimpleNamespace(
            inputs_to_parameters=signature.inputs_to_parameters,
            inputs_to_buffers=signature.inputs_to_buffers,
        )
        populate(metadata, module, tables)

    with replaced(_trace, _STEP, with_tables), replaced(exported_program, _STEP, with_tables):
        yield
