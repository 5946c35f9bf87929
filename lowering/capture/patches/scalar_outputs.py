"""Lets Dynamo trace a loop's body that reads a size from data."""

import contextlib
import dataclasses
from collections.abc import Iterator
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from lowering.capture.patches.registry import patch


@patch()
@contextlib.contextmanager
def sizes_from_data(sizes: ShapeEnv) -> Iterator[None]:
    """Without `fullgraph=True`, Dynamo would break the graph at an `item()` in the body."""
    settings = dataclasses.replace(
        sizes.settings, allow_scalar_outputs=True, allow_dynamic_output_shape_ops=True
    )
    with (
        torch._dynamo.config.patch(capture_scalar_outputs=True),
        mock.patch.object(sizes, "settings", settings),
    ):
        yield
