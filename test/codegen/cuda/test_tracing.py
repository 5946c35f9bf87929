"""Compiling a model that is on a GPU. Here, CPU tensors pass for such."""

import contextlib
import threading

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import lowering
from lowering.capture.tracing import gpu_models
from lowering.program.source import Source


@pytest.fixture
def places(monkeypatch):
    """The GPU of each tensor, by its id. The default is 1."""
    places = {}
    monkeypatch.setattr(
        gpu_models, "_gpu_of", lambda x: places.get(id(x), 1) if torch.is_tensor(x) else None
    )
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    return places


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.scales = nn.Linear(4, 4), [torch.randn(4)]
        self.register_buffer("both", torch.zeros(2, 4))
        self.tied, self.second = self.linear.weight, self.both[1]
        self.place = torch.device("cuda")

    def forward(self, x):
        return self.linear(x) * self.scales[0] + torch.ones(4, device=self.place)


def memories(*tensors):
    return {x.untyped_storage().data_ptr() for x in tensors}


def test_the_copy_shares_memory_as_the_original_does(places):
    def tensors(model, x, cache):
        return [
            x,
            *model.parameters(),
            model.both,
            model.second,
            *model.scales,
            cache.layers[0].keys,
        ]

    model, x, cache = Model(), torch.randn(4), transformers.DynamicCache()
    cache.update(torch.randn(1, 1, 2, 4), torch.randn(1, 1, 2, 4), 0)
    source, index = gpu_models.on_cpu(Source(model.forward, (x, cache), {"same": x}))
    copy = source.model.__self__
    before, after = tensors(model, x, cache), tensors(copy, *source.args)
    assert_close(after, before)
    assert index == 1 and not memories(*before) & memories(*after)
    assert copy.tied is copy.linear.weight and source.kwargs["same"] is source.args[0]
    copy.both[1] = 7
    assert copy.second.tolist() == [7] * 4


def test_a_model_compiles_with_its_shapes(places):
    model, x, shapes = Model().eval(), torch.randn(3, 4), torch.export.ShapesCollection()
    shapes[x] = {0: torch.export.Dim("batch")}
    fast = lowering.compile(model, (x,), dynamic_shapes=shapes, target="cuda-sim")
    model.place, longer = torch.device("cpu"), torch.randn(5, 4)
    assert_close(fast(longer), model(longer))


def test_refusals(places):
    model, x = Model(), torch.randn(4)
    model.lock = threading.Lock()
    with pytest.raises(lowering.ArgumentError, match=r"cannot be copied.*on the CPU"):
        gpu_models.on_cpu(Source(model, (x,)))
    places[id(x)] = 0
    with pytest.raises(lowering.ArgumentError, match="on cuda:0 and cuda:1"):
        gpu_models.on_cpu(Source(model, (x,)))
