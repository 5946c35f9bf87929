"""Refuses the infinities and NaNs in weights that would spread further than they do in eager."""

import torch
from torch.export import ExportedProgram

from lowering.capture.graphs import editing, memory
from lowering.capture.graphs.nodes import named_arguments
from lowering.errors import UnsupportedError
from lowering.program.origin import Origin

_CONVOLUTIONS = (torch.ops.aten.convolution, torch.ops.aten._convolution)


def check(program: ExportedProgram) -> None:
    """StableHLO's transposed convolution multiplies the zeros between its input's pixels too."""
    for weight, spec, tensor in memory.weights(program):
        for node in (x for x in weight.users if editing.packet(x) in _CONVOLUTIONS):
            given = named_arguments(node)
            is_transposed = given.get("transposed") and given["weight"] is weight
            if is_transposed and not tensor.isfinite().all():
                origin = Origin.of(node)
                raise UnsupportedError(
                    f"{origin.op}{origin.place}: '{spec.target}' holds an infinity or a NaN, "
                    "which would spoil its whole output channel; make the weight finite"
                )
