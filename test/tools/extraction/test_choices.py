"""Each way to choose a subprogram, against what eager sees at the same place."""

import pytest
import torch
from extract_models import Bottleneck, ResNet, Transformer, assert_close, observe, program_of
from torch import nn

import lowering
from lowering.tools.verification.evaluator import evaluate


def inputs_of(subprogram):
    return {spec.name: str(spec) for spec in subprogram.signature.inputs}


def run(subprogram, *args):
    signature = subprogram.signature
    return signature.unflatten(evaluate(subprogram, signature.flatten(args)))


@pytest.mark.parametrize("preserve", [(), (Bottleneck,)])
@pytest.mark.parametrize("path", ["blocks", "blocks.1", "blocks.1.spatial", "blocks.2", "head"])
def test_a_module_has_its_own_weights_and_results(path, preserve):
    whole = program_of(ResNet, preserve=preserve)
    subprogram = lowering.extract(whole, module=path)
    ((taken, given),) = observe(ResNet, path)
    assert_close(run(subprogram, taken), given)
    own = [name for name in whole.weights if name.startswith(f"{path}.")]
    assert list(subprogram.weights) == [name for name in own if "num_batches" not in name]
    assert all(weight is whole.weights[name] for name, weight in subprogram.weights.items())
    is_kept = "module.Bottleneck" in [composite.name for composite in subprogram.composites]
    assert is_kept == (bool(preserve) and path in ("blocks", "blocks.1", "blocks.2"))


def test_a_module_that_is_called_several_times():
    whole, calls = program_of(ResNet), observe(ResNet, "blocks.0.relu")
    taken, given = zip(*calls, strict=True)
    assert_close(run(lowering.extract(whole, module="blocks.0.relu"), *taken), given)
    last = lowering.extract(whole, module="blocks.0.relu", occurrence=2)
    assert inputs_of(last) == {"add_": "float32[2, 32, 10, 8]"}
    assert_close(run(last, taken[2]), given[2])


def test_calls_with_nothing_between_them():
    layer, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.randn(3, 4)
    model = nn.Sequential(layer)
    model.forward = lambda x: layer(layer(layer(x)))
    whole = lowering.export(model.eval(), (x,))
    for occurrence in range(3):
        assert_close(run(lowering.extract(whole, module="0", occurrence=occurrence), x), layer(x))


@pytest.mark.parametrize("preserve", [(), (Bottleneck,)])
def test_boundary_values(preserve):
    whole = program_of(ResNet, preserve=preserve)
    subprogram = lowering.extract(
        whole, inputs=["relu__4", "relu__2"], outputs=["relu__5", "batch_norm_6"]
    )
    ((x, y),), ((z, _),) = observe(ResNet, "blocks.1"), observe(ResNet, "blocks.1.expand")
    assert inputs_of(subprogram) == {
        "relu__4": "float32[2, 16, 10, 8]",
        "relu__2": "float32[2, 32, 10, 8]",
    }
    assert_close(run(subprogram, z, x), (y, observe(ResNet, "blocks.1.expand")[0][1]))


def test_one_end_defaults_to_the_models():
    whole = program_of(ResNet)
    ((pooled, logits),) = observe(ResNet, "head")
    start = lowering.extract(whole, outputs=["dropout"])
    assert_close(run(start, *start.example_inputs), pooled)
    assert_close(run(lowering.extract(whole, inputs=["mean"]), pooled), logits)


def test_a_weight_can_be_an_input():
    subprogram = lowering.extract(program_of(ResNet), inputs=["mean", "head.weight"])
    x, weight = torch.randn(2, 48), torch.randn(10, 48)
    assert list(subprogram.weights) == ["head.bias"]
    assert_close(run(subprogram, x, weight), x @ weight.T + subprogram.weights["head.bias"])


def test_what_follows_from_weights_comes_along():
    subprogram = lowering.extract(program_of(Transformer), inputs=["embedding"], outputs=["add"])
    assert list(subprogram.weights) == ["places.weight"]
    x = torch.randn(2, 9, 32)
    assert_close(run(subprogram, x), x + subprogram.weights["places.weight"][:9])


def test_a_node_with_several_values():
    whole = program_of(Transformer)
    subprogram = lowering.extract(whole, inputs=["unflatten"], outputs=["unbind", "unbind:1"])
    x = torch.randn(2, 9, 3, 2, 16)
    q, k, v = x.permute(2, 0, 3, 1, 4)
    assert_close(run(subprogram, x), (q, k, v, k))


@pytest.mark.parametrize(
    ("composite", "occurrence", "path"),
    [
        (Bottleneck, None, "blocks.0"),
        ("module.Bottleneck", 1, "blocks.1"),
        ("batch_norm", 5, "blocks.1.spatial.1"),
    ],
)
def test_a_composite(composite, occurrence, path):
    whole = program_of(ResNet, preserve=(Bottleneck,))
    subprogram = lowering.extract(whole, composite=composite, occurrence=occurrence)
    ((taken, given),) = observe(ResNet, path)
    assert_close(run(subprogram, taken), given)
    assert subprogram.composites[0] in whole.composites


@pytest.mark.one_in(2)
def test_inlined_and_specialized_programs():
    ((taken, given),) = observe(ResNet, "blocks.1.expand")
    inlined = program_of(ResNet, preserve=(Bottleneck,)).inline()
    static = program_of(ResNet, dynamic=True).specialize([(2, 3, 37, 32)])
    for whole in (inlined, static):
        assert_close(run(lowering.extract(whole, module="blocks.1.expand"), taken), given)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        return self.total.add_(x.sin()).cos()


def test_state_enters_as_an_argument():
    x = torch.randn(3)
    subprogram = lowering.extract(lowering.export(Counter(), (x,)), outputs=["add_"])
    assert list(inputs_of(subprogram)) == ["total", "x"]
    assert_close(lowering.compile(subprogram)(*subprogram.example_inputs), 1 + x.sin())


def test_checks_come_along():
    subprogram = lowering.extract(program_of(Transformer), module="words")
    with pytest.raises(lowering.CheckError, match=r"aten\.embedding"):
        lowering.compile(subprogram)(torch.full((2, 9), 50))


def test_complex_values_keep_their_type_at_the_models_edge():
    x = torch.randn(3, dtype=torch.complex64)
    whole = lowering.export(lambda z: (z * z).exp(), (x,))
    start, end = lowering.extract(whole, outputs=["mul"]), lowering.extract(whole, inputs=["mul"])
    assert_close(run(end, *run(start, x)), (x * x).exp())


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"outputs": ["conv2d_77"]}, "no value 'conv2d_77'; the nearest names are 'conv2d_7'"),
        ({"inputs": ["imgae"]}, "'inputs'.* nearest names are 'image'"),
        ({"module": "block.1"}, "no module 'block.1'; the nearest names are 'blocks.1'"),
        ({"composite": "batchnorm"}, "nearest names are 'aten.batch_norm.default'"),
        ({"kernel": "conv3x3"}, "no kernel 'conv3x3'; the nearest names are 'conv3x3_"),
        (
            {"inputs": ["relu__4"], "outputs": ["relu__5"]},
            "not closed: it needs 'relu__2', which 'add__1' reads",
        ),
        (
            {"inputs": ["linear"], "outputs": ["mean"]},
            "not closed: it needs 'image', which 'conv2d' reads",
        ),
        ({"inputs": ["mean", "dropout"]}, "'mean' is given twice"),
        ({"module": "drop"}, "computes nothing"),
        ({"module": "drop", "occurrence": 0}, "computes nothing"),
        ({"module": "head", "occurrence": 1}, "occurs 1 time,"),
        ({"module": "head", "occurrence": -1}, "from 0 up"),
        ({"outputs": ["mean"], "occurrence": 0}, "applies to a module"),
        ({}, "exactly one way"),
        ({"module": "head", "outputs": ["mean"]}, "exactly one way"),
        ({"outputs": "mean"}, "a list of names"),
        ({"outputs": []}, "at least one"),
        ({"module": nn.ReLU()}, "expected a path"),
        ({"composite": 3}, "'composite': expected an op"),
        ({"kernel": 3}, "'kernel': expected"),
        ({"module": "head", "record": torch.zeros(1)}, "'record': expected"),
        ({"module": "head", "record": (torch.zeros(1),)}, "argument 'image'"),
    ],
)
def test_bad_choices(choice, words):
    with pytest.raises(lowering.ArgumentError, match=words):
        lowering.extract(program_of(ResNet), **choice)


def test_a_model_is_exported_first():
    with pytest.raises(lowering.ArgumentError, match=r"through lowering\.export first"):
        lowering.extract(Counter(), module="")


def test_what_has_no_value_outside():
    def model(x):
        x.tanh()
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.exp(),))

    whole, x = lowering.export(model, (torch.ones(3),)), torch.randn(3)
    with pytest.raises(lowering.ArgumentError, match="'tanh' has no value of its own"):
        lowering.extract(whole, outputs=["tanh"])
    with pytest.raises(lowering.ArgumentError, match="lies inside the loop or branch 'cond'"):
        lowering.extract(whole, outputs=["true_graph_0_sin"])
    branch = lowering.extract(whole, inputs=["gt", "exp"], outputs=["cond"])
    assert_close(run(branch, torch.tensor(False), x), x.cos())


def test_a_missing_value_that_is_broadcast_is_called_by_its_own_name():
    whole = lowering.export(lambda x, y: x.relu() + y.exp(), (torch.randn(3, 4), torch.randn(4)))
    with pytest.raises(lowering.ArgumentError, match=r"'exp', which 'add' reads.* add 'exp' to"):
        lowering.extract(whole, inputs=["relu"])


def test_a_recording_outlives_changes_to_its_arguments():
    x = torch.ones(3)
    subprogram = lowering.extract(
        lowering.export(lambda x: x.exp(), (x,)), outputs=["exp"], record=(x,)
    )
    x.zero_()
    assert_close(subprogram.example_inputs[0], torch.ones(3))
