"""Keeps the time of an export linear in the number of weights."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

from torch._export import utils
from torch.export import _trace, exported_program

_STEP = "_populate_param_buffer_metadata_to_new_gm"


def _with_tables_built_once(metadata: Any, module: Any, signature: Any) -> None:
    """PyTorch reads these two properties for each weight, and each read goes through them all."""
    tables = SimpleNamespace(
        inputs_to_parameters=signature.inputs_to_parameters,
        inputs_to_buffers=signature.inputs_to_buffers,
    )
    getattr(utils, _STEP)(metadata, module, tables)


@contextlib.contextmanager
def in_linear_time() -> Iterator[None]:
    with (
        mock.patch.object(_trace, _STEP, _with_tables_built_once),
        mock.patch.object(exported_program, _STEP, _with_tables_built_once),
    ):
        yield
