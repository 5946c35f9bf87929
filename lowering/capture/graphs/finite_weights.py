"""Refuses the infinities and NaNs in weights that would spread further than they do in eager.

StableHLO's transposed convolution multiplies the zeros between its input's pixels too.
"""

import functools
import math
from collections.abc import Mapping

import torch
from torch import fx

from lowering.capture.graphs import editing
from lowering.capture.graphs.nodes import named_arguments
from lowering.errors import UnsupportedError
from lowering.program.origin import Origin

aten = torch.ops.aten

_CONVOLUTIONS = (aten.convolution, aten._convolution)
_FAULT = "holds an infinity or a NaN, which would spoil its whole output channel; make it finite"


def require(module: fx.GraphModule, weights: Mapping[str, torch.Tensor]) -> tuple[str, ...]:
    """Gives those of `weights`, the first placeholders, that must stay finite.

    Any other kernel is checked in each call, which on a GPU has to wait for the answer.
    """
    names = dict(zip(module.graph.find_nodes(op="placeholder"), weights, strict=False))
    required = set()
    for node in list(editing.all_nodes(module)):
        given = named_arguments(node) if editing.packet(node) in _CONVOLUTIONS else {}
        if not given.get("transposed"):
            continue
        if (name := names.get(given["weight"])) is None:
            _check_in_call(node, given["weight"])
        elif weights[name].isfinite().all():
            required.add(name)
        else:
            origin = Origin.of(node)
            raise UnsupportedError(f"{origin.op}{origin.place}: '{name}' {_FAULT}")
    return tuple(sorted(required))


def _check_in_call(convolution: fx.Node, kernel: fx.Node) -> None:
    if not kernel.meta["val"].dtype.to_real().is_floating_point:
        return
    call = functools.partial(editing.add_call, convolution)
    with convolution.graph.inserting_before(convolution):
        is_finite = call(aten.lt.Scalar, call(aten.abs.default, kernel), math.inf)
        call(aten._assert_async.msg, call(aten.all.default, is_finite), f"the weight {_FAULT}")
