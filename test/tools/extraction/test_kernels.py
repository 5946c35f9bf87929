"""A subprogram compiles to the whole model's kernels, so that its schedules apply to the model."""

import functools

import pytest
from extract_models import (
    Bottleneck,
    ResNet,
    Transformer,
    assert_close,
    image,
    model_of,
    program_of,
)

import lowering
from lowering.pipeline.stages import Compilation
from lowering.tools.explanation.locations import read_scheduled
from lowering.tools.extraction import kernels


@functools.cache
def calls_of(program):
    return read_scheduled(Compilation.of(program).text("scheduled")).calls


def structures(program):
    return {call.structure: call.kernel for call in calls_of(program) if call.function == "main"}


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("kind", "dynamic", "path"),
    [
        (ResNet, False, "blocks.1"),
        (ResNet, False, "blocks.2"),
        (ResNet, False, "pool"),
        (ResNet, True, "blocks.1"),
        (ResNet, True, "blocks.2"),
        (Transformer, False, "layers.1"),
        (Transformer, True, "layers.1"),
    ],
)
def test_a_block_keeps_its_kernels(kind, dynamic, path):
    whole = program_of(kind, dynamic=dynamic)
    own = structures(lowering.extract(whole, module=path))
    new = [name for structure, name in own.items() if structure not in structures(whole)]
    # All that is new is a change of layout at each edge.
    assert [name.partition("_")[0] for name in new] == ["map", "map"] * (kind is ResNet)
    assert len(own) > len(new)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("kind", [ResNet, Transformer])
def test_each_kernel_alone(kind, monkeypatch):
    monkeypatch.setattr(kernels, "_kernel_calls", lambda program, _: calls_of(program))
    whole = program_of(kind)
    for structure, name in structures(whole).items():
        own = structures(lowering.extract(whole, kernel=name))
        assert structure in own
        others = [x for x in own.values() if x != name and not x.startswith(("map", "pack"))]
        # These share their node with another kernel, and a cut does not split a node.
        assert len(others) <= name.startswith(("gather", "map", "pack", "reduce")), name


def test_an_executables_kernel_in_a_repeated_block():
    whole = program_of(ResNet, preserve=(Bottleneck,))
    kernel = next(x for x in lowering.compile(whole).kernels if x.calls == 2 and "3x3" in x.name)
    subprogram = lowering.extract(whole, kernel=kernel, occurrence=1)
    assert kernel.structure in [x.structure for x in lowering.compile(subprogram).kernels]
    assert {name.rsplit(".", 2)[0] for name in subprogram.weights} == {"blocks.1.spatial"}


def test_a_subprogram_of_a_subprogram_keeps_them_too():
    whole = program_of(ResNet)
    twice = lowering.extract(lowering.extract(whole, module="blocks"), module="blocks.0")
    assert structures(twice) == structures(lowering.extract(whole, module="blocks.0"))


def test_a_schedule_for_a_subprogram_applies_to_the_model():
    whole = program_of(ResNet)
    block = lowering.compile(lowering.extract(whole, module="blocks.1"))
    kernel = [x for x in block.kernels if x.name.startswith("conv")][-1]
    schedules = lowering.Schedules().changed(kernel, rows=1, unroll=1)
    fast = lowering.compile(whole, schedules=schedules)
    changed = [x.structure for x in fast.kernels if x.schedule == schedules[kernel]]
    assert changed == [kernel.structure]
    assert_close(fast(image()), model_of(ResNet)(image()))
