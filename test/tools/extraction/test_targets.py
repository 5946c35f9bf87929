"""A subprogram for another back end."""

import pytest
import torch
from extract_models import ResNet, Transformer, assert_close, observe, program_of

import lowering
from lowering.tools.verification.evaluator import evaluate


class Chip(lowering.Backend):
    claims = (lowering.Claim("aten.gelu.default"),)

    def compile(self, program):
        return lambda *inputs: evaluate(program, inputs)


def names(program):
    return [composite.name for composite in program.composites]


@pytest.mark.parametrize("target", [Chip(), "tenstorrent"])
@pytest.mark.parametrize("is_cut_again", [False, True])
def test_the_edges_have_no_layout(target, is_cut_again):
    whole = program_of(ResNet)
    ours = lowering.extract(whole, module="blocks.1", record=True)
    assert "optimization_barrier" in str(ours)
    piece = lowering.extract(
        ours if is_cut_again else whole, module="blocks.1", record=True, target=target
    )
    assert "optimization_barrier" not in str(piece)
    assert "stablehlo.transpose" not in str(piece)
    ((taken, given),) = observe(ResNet, "blocks.1")
    assert_close(piece.example_inputs[0], taken)
    assert_close(lowering.compile(piece, target=Chip())(taken), given)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (Chip(), ["aten.gelu.default"]),
        ("tenstorrent", ["tenstorrent.layer_norm", "tenstorrent.gelu"]),
        ("cpu", ["aten.layer_norm.default", "aten.gelu.default"]),
    ],
)
def test_it_has_the_targets_composites(target, expected):
    whole = program_of(Transformer)
    piece = lowering.extract(whole, module="layers.1.mlp", record=True, target=target)
    assert names(piece) == expected
    ((taken, given),) = observe(Transformer, "layers.1.mlp")
    assert_close(evaluate(piece, [taken])[0], given)


@pytest.mark.parametrize("name", ["aten.layer_norm.default", "tenstorrent.layer_norm"])
def test_a_composite_by_our_name_or_the_vendors(name):
    piece = lowering.extract(
        program_of(Transformer), composite=name, occurrence=2, record=True, target="tenstorrent"
    )
    assert names(piece) == ["tenstorrent.layer_norm"]
    ((taken, given),) = observe(Transformer, "layers.1.norm")
    assert_close(piece.example_inputs[0], taken)
    assert_close(evaluate(piece, [taken])[0], given)


def test_a_composite_that_the_target_inlines():
    piece = lowering.extract(program_of(Transformer), composite="softmax", target=Chip())
    assert not piece.composites
    x = torch.randn(2, 9, 50)
    assert_close(evaluate(piece, [x])[0], x.softmax(-1))


def test_a_kernel_is_one_of_the_target():
    whole = lowering.export(lambda x: x.exp().softmax(-1), (torch.randn(3, 5),))
    kernel = lowering.compile(whole, target="cuda-sim").kernels[-1]
    piece = lowering.extract(whole, kernel=kernel, target="cuda-sim")
    own = lowering.compile(piece, target="cuda-sim").kernels
    assert kernel.structure in [x.structure for x in own]
    with pytest.raises(lowering.ArgumentError, match=r"'Chip' forms its own; choose by composite"):
        lowering.extract(whole, kernel=kernel, target=Chip())
