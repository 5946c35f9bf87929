"""Builds small models in place, and compares their compiled form with eager in inference."""

import copy

import torch
from torch import nn

import lowering


def model_of(**parts):
    """Makes a function the `forward` of a module with these parts. Tensors become buffers."""

    def build(forward):
        model = type("Model", (nn.Module,), {"forward": forward})()
        for name, part in parts.items():
            setattr(model, name, nn.Buffer(part) if type(part) is torch.Tensor else part)
        return model.eval()

    return build


@torch.no_grad()
def follows_eager(model, *calls, shapes=None, within=1e-5, **options):
    """The first call is the example. The arguments must end up the same too."""
    fast = lowering.compile(model, copy.deepcopy(calls[0]), dynamic_shapes=shapes, **options)
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        got, expected = (fast(*ours), ours), (model(*theirs), theirs)
        torch.testing.assert_close(got, expected, rtol=within, atol=within)
    return fast
