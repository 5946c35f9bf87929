"""Keeps the time of an export linear in the number of weights."""

from types import SimpleNamespace
from typing import Any

from torch.export import exported_program

from lowering.capture.patches.registry import Context, Stage, patch, replaced


@patch(Stage.DECOMPOSE)
def tables_built_once() -> Context:
    """PyTorch reads these two properties for each weight, and each read goes through them all."""

    def with_tables(populate: Any, metadata: Any, module: Any, signature: Any) -> None:
        tables = SimpleNamespace(
            inputs_to_parameters=signature.inputs_to_parameters,
            inputs_to_buffers=signature.inputs_to_buffers,
        )
        populate(metadata, module, tables)

    return replaced(exported_program, "_populate_param_buffer_metadata_to_new_gm", with_tables)
