"""Preserved modules, and functions and modules marked with `lowering.composite`."""

import copy
import inspect

import pytest
import torch
import torch.nn.functional as F
from preserving import bodies, checked, names, ramp
from torch import nn
from torch.export import Dim

import lowering

X = ramp(3, 4).sin()
BATCH = ({0: Dim.AUTO},)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.LayerNorm(4), nn.Linear(4, 4)

    def forward(self, x, unused=None, gain=0.5):
        return x - self.project(self.norm(x))[:, torch.tensor([1, 0, 3, 2])] * gain


class Wide(Block):
    pass


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block(), Wide()])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def test_nested_composite():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = Block()

        def forward(self, x, extra):
            return self.block(x, extra)

    preserve = [Block, nn.LayerNorm, "layer_norm"]
    program = checked(Model(), (ramp(2, 4), ramp(3)), preserve=preserve, compiled=True)
    assert names(program) == ["module.Block", "module.LayerNorm", "aten.layer_norm.default"]
    attributes = program.composites[0].attributes
    assert attributes["operand_names"][:4] == ["x", "unused", "norm.weight", "norm.bias"]
    assert attributes["gain"] == 0.5


@pytest.mark.parametrize("is_exported", [False, True])
def test_repeated_blocks_share_one_body(is_exported):
    model = Stack()
    options = {"dynamic_shapes": BATCH}
    if is_exported:
        options = {"exported": torch.export.export(model, (X,), **options)}
    program = checked(model, (X,), (ramp(5, 4),), preserve=[Block], compiled=True, **options)
    assert names(program) == ["module.Block", "module.Block", "module.Wide"]
    assert bodies(program, "module.Block") == 1
    assert program.checked_text.count("func.func private @module.Block.impl") == 1
    first, second, _ = (op for op in program.source_ops if op.op == "aten.linear.default")
    assert (second.composite, second.nodes) == ("module.Block", first.nodes)


@pytest.mark.parametrize("form", ["module", "program", "graph"])
def test_path_chooses_one_instance(form):
    model, exported = Stack(), None
    if form != "module":
        exported = torch.export.export(model, (X,))
        exported = exported.module() if form == "graph" else exported
    program = checked(model, (X,), preserve=["blocks.1.project"], exported=exported)
    assert names(program) == ["module.Linear"]
    assert [op.module for op in program.source_ops if op.composite] == ["blocks.1.project"]


def test_the_root_and_a_module_that_does_nothing():
    model = nn.Sequential(nn.Identity(), nn.Tanh())
    program = checked(model, (X,), preserve=[nn.Sequential, nn.Identity])
    assert names(program) == ["module.Sequential", "module.Identity"]


def test_a_module_that_is_called_twice_or_from_a_function():
    block = Block()
    program = checked(lambda x: block(block(x)), (X,), preserve=[Block])
    assert (len(program.composites), bodies(program, "module.Block")) == (2, 1)
    program = checked(nn.Sequential(block, block), (X,), preserve=["1"])
    assert names(program) == ["module.Block"] * 2


def test_a_write_in_a_span_is_seen_outside_it():
    @lowering.composite("acme.bump")
    def bump(row):
        row.add_(1)
        kept.append(row.exp())

    def model(x):
        y = x * 2
        bump(y[0])
        return y + kept.pop()

    kept = []
    assert names(checked(model, (X,), compiled=True)) == ["acme.bump"]


@lowering.composite("acme.inner", version=3)
def inner(x, *, power=2):
    return {"power": x**power, "unused": x.cos()}


@lowering.composite("acme.outer")
def outer(x, unused, length, *, mode, axes=(0, 1), dtype=torch.int32, nothing=None, **more):
    with torch.no_grad():
        return inner(F.gelu(x))["power"].reshape(length, -1), x.sum(axes)


def test_marked_functions_nest_and_carry_their_arguments():
    def model(x):
        return outer(x, x.flip(0), x.shape[0], mode='a "b"\n', flags=[True], table={"k": [[1.5]]})[
            0
        ]

    program = checked(model, (X,), (ramp(5, 4),), dynamic_shapes=BATCH, compiled=True)
    assert [(c.name, c.version) for c in program.composites] == [
        ("acme.outer", 1),
        ("aten.gelu.default", 1),
        ("acme.inner", 3),
    ]
    assert program.composites[0].attributes == {
        "operand_names": ["x", "unused", "length"],
        "mode": 'a "b"\n',
        "axes": [0, 1],
        "dtype": "int32",
        "flags": [True],
        "table": {"k": [[1.5]]},
    }
    assert "-> (tensor<?x4xf32>, tensor<f32>)" in str(program)


def test_marking_changes_nothing_in_eager():
    x = X.clone().requires_grad_()
    assert lowering.composite("acme.same")(lambda x, any_object: x)(x, any_object=object()) is x
    assert list(inspect.signature(inner).parameters) == ["x", "power"]
    inner(x)["power"].sum().backward()
    torch.testing.assert_close(x.grad, 2 * X)


def test_marked_class_and_marked_instance():
    @lowering.composite("acme.block", version=2)
    class Marked(Block):
        pass

    model = copy.deepcopy(nn.Sequential(Marked(), lowering.composite("acme.one")(nn.Linear(4, 2))))
    nn.init.zeros_(model[1].weight)
    assert torch.equal(model(X)[0], model[1].bias)
    assert names(checked(model, (X,), preserve=[])) == ["acme.block", "acme.one"]
    assert not lowering.export(Block(), (X,), preserve=[]).composites


@pytest.mark.parametrize("strict", [False, True])
def test_marks_survive_a_pt2_file(tmp_path, strict):
    class Model(nn.Module):
        def forward(self, x):
            return inner(x, power=3)["power"]

    torch.export.save(torch.export.export(Model(), (X,), strict=strict), tmp_path / "model.pt2")
    program = checked(Model(), (X,), exported=tmp_path / "model.pt2")
    assert program.composites[0].attributes == {"operand_names": ["x"], "power": 3}


def test_a_check_in_a_span_stays_when_its_result_is_unused():
    pick = lowering.composite("acme.pick")(lambda x, i: x[i])
    fast = lowering.compile(lambda x, i: (pick(x, i), -x)[1], (X, torch.tensor([0])))
    with pytest.raises(lowering.CheckError, match="out of bounds"):
        fast(X, torch.tensor([3]))


def test_a_call_that_nothing_needs_is_reported():
    with pytest.warns(UserWarning, match="'acme.inner' at .* gives no tensor"):
        assert not lowering.export(lambda x: (inner(x), -x)[1], (X,)).composites


def test_a_call_that_raises_is_reported():
    def model(x):
        try:
            return inner(x, power="two")["power"]
        except TypeError:
            return -x

    with pytest.warns(UserWarning, match="'acme.inner' at .* was not preserved"):
        assert not lowering.export(model, (X,)).composites


@pytest.mark.parametrize(
    ("name", "version", "message"),
    [
        ("block", 1, "not a valid composite name"),
        ("acme::block", 1, "not a valid composite name"),
        ("acme.block\n", 1, "not a valid composite name"),
        (inner, 1, "not a valid composite name"),
        ("aten.gelu.default", 1, "reserved"),
        ("acme.block", -1, "version must be"),
        ("acme.block", "1", "version must be"),
    ],
)
def test_a_bad_name_is_refused_at_its_line(name, version, message):
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(lowering.ArgumentError, match=f"{__file__}:{line}: .*{message}"):
        lowering.composite(name, version=version)


@pytest.mark.parametrize("value", [object(), 2**64, [1, None], {1: 2}, 1j, "\ud800"], ids=range(6))
def test_a_bad_attribute_is_refused_at_its_line(value):
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(lowering.ArgumentError, match=f"{__file__}:{line}: the argument 'power'"):
        lowering.export(lambda x: inner(x, power=value), (X,))


def test_a_dict_attribute_is_refused_by_its_key():
    scale = lowering.composite("acme.scale")(lambda x, factors: x * factors[1])
    with pytest.raises(lowering.ArgumentError, match=r"keys must be strings.*got 1"):
        lowering.export(lambda x: scale(x, {1: 2.0}), (torch.ones(2),))
