import torch
import torch.nn.functional as F
from needed import assert_needed
from torch.export import Dim

import lowering
from lowering.capture.patches import fake_inputs


def has_one_dynamic_graph(model):
    program = lowering.export(model, (torch.ones(2, 3, 4),), dynamic_shapes=({1: Dim("n", min=1)},))
    assert "tensor<2x?x4xf32>" in str(program) and "stablehlo.if" not in str(program)


def test_symbolic_inputs_is_needed():
    class Branch(torch.nn.Module):
        def forward(self, x):
            return x + (1 if x.shape[0] == 1 else 2)

    stock = torch.export.export(Branch(), (torch.ones(3),), dynamic_shapes=({0: Dim("n")},))
    assert stock.module()(torch.zeros(1)) == 2, "export now sees branches on size 1"


def test_contiguous_as_an_op_is_needed():
    def model(x):
        return (x + 1).transpose(0, 1).contiguous()

    assert_needed(fake_inputs.contiguous_as_an_op, lambda: has_one_dynamic_graph(model))


def test_plain_answers_is_needed():
    def model(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=x.shape[1] > 1 and x is None)

    assert_needed(fake_inputs.plain_answers, lambda: has_one_dynamic_graph(model))


def test_bodies_for_any_size_is_needed():
    def check():
        torch._dynamo.reset()

        def model(x):
            return torch.cond(x.sum() > 0, lambda: x + x.shape[0], lambda: x * 2)

        program = lowering.export(model, (torch.ones(2),), dynamic_shapes=({0: Dim("n", min=1)},))
        assert str(program).count("stablehlo.if") == 1

    assert_needed(fake_inputs.bodies_for_any_size, check)
