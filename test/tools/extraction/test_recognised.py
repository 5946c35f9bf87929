"""Cuts around and through composites that the model spells out by hand."""

import functools

import pytest
import torch
from torch import nn

import lowering
from lowering.tools.verification.evaluator import evaluate


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.weight


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Softmax(-1)

    def forward(self, x):
        return self.weights(x @ x.mT * 0.3) @ x


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention, self.out = Norm(), Attention(), nn.Linear(8, 8)

    def forward(self, x):
        return self.out(self.attention(self.norm(x)))


@functools.cache
def exported(dtype=torch.float32):
    torch.manual_seed(0)
    model, x = Block().eval().to(dtype).requires_grad_(False), torch.randn(2, 3, 5, 8).to(dtype)
    return model, x, lowering.export(model, (x,))


def run(piece):
    return evaluate(piece, piece.example_inputs)[0]


@pytest.mark.one_in(3)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("target", "name"), [("cpu", "aten"), ("tenstorrent", "tenstorrent")])
def test_a_module_keeps_its_composite(dtype, target, name):
    model, x, program = exported(dtype)
    piece = lowering.extract(program, module="norm", record=True, target=target)
    assert [use.name.split(".")[:2] for use in piece.composites] == [[name, "rms_norm"]]
    torch.testing.assert_close(run(piece), model.norm(x))


def test_by_the_composites_name():
    model, x, program = exported()
    piece = lowering.extract(program, composite="scaled_dot_product_attention", record=True)
    torch.testing.assert_close(run(piece), model.attention(model.norm(x)))


def test_the_last_node_names_the_result():
    model, x, program = exported()
    piece = lowering.extract(program, outputs=["mul_1"], record=True)
    torch.testing.assert_close(run(piece), model.norm(x))
    assert [op.node for op in piece.source_ops] == ["pow_1", "mean", "add", "rsqrt", "mul", "mul_1"]
    rest = lowering.extract(program, inputs=["mul_1"], record=True)
    torch.testing.assert_close(run(rest), model(x))


@pytest.mark.parametrize("node", ["pow_1", "rsqrt"])
def test_an_inner_node_has_a_value_only_without_recognition(node):
    model, x, program = exported()
    with pytest.raises(
        lowering.ArgumentError, match=r"recognised aten\.rms_norm.*result is 'mul_1'"
    ):
        lowering.extract(program, outputs=[node])
    others = [name for name in lowering.DEFAULT_PRESERVE if "rms_norm" not in name]
    plain = lowering.export(model, (x,), preserve=others)
    expected = {"pow_1": x**2, "rsqrt": (x.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()}[node]
    torch.testing.assert_close(run(lowering.extract(plain, outputs=[node], record=True)), expected)


def test_a_module_inside_a_composite_gets_all_of_it():
    model, x, program = exported()
    with pytest.warns(UserWarning, match="only a part of the recognised aten"):
        piece = lowering.extract(program, module="attention.weights", record=True)
    torch.testing.assert_close(run(piece), model.attention(model.norm(x)))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("preserve", [(), (Block,)])
def test_repeated_blocks(preserve):
    model, x = nn.Sequential(Block(), Block()).eval().requires_grad_(False), exported()[1]
    program = lowering.export(model, (x,), preserve=[*lowering.DEFAULT_PRESERVE, *preserve])
    piece = lowering.extract(program, module="1.norm", record=True)
    assert list(piece.weights) == ["1.norm.weight"]
    torch.testing.assert_close(run(piece), model[1].norm(model[0](x)))


def test_by_its_kernel():
    model, x, program = exported()
    kernel = next(x for x in lowering.compile(program).kernels if "attention" in x.name)
    piece = lowering.extract(program, kernel=kernel, record=True)
    torch.testing.assert_close(run(piece), model.attention(model.norm(x)))
