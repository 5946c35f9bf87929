"""Layers are traced once only where they compute the same."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering.importer.export import export
from lowering.program.source import Source


class Layer(nn.Module):
    def __init__(self, number, finish):
        super().__init__()
        self.number, self.finish, self.linear = number, finish, nn.Linear(4, 4)
        self.slope = torch.tensor(0.2 * number)
        self.register_buffer("table", torch.randn(8, 4))
        self.register_buffer("count", torch.tensor(number + 1))

    def forward(self, x, notes):
        return self.finish(self, self.linear(x).tanh(), notes)


class Stack(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.layers = nn.ModuleList(Layer(number, finish) for number in range(4))

    def forward(self, x):
        notes = []
        for layer in self.layers:
            x = layer(x, notes)
        return x, notes


def write(layer, y, _):
    layer.table[: y.shape[0]] += y
    return y + layer.table.sum(0)


def hand_out(layer, y, notes):
    notes.append(y.sum())
    return y * 2


def hand_out_a_view(layer, y, notes):
    if notes:
        notes[-1].add_(1)
    notes.append(y[0])
    return y


def keep_a_view_of_a_buffer(layer, y, notes):
    notes.append(layer.table[0])
    layer.table.add_(y.sum())
    return y


def differ_late(layer, y, notes):
    notes.append(y.cos())
    y.mul_(2)
    return y + 1 if layer.number == 2 else y


# With the number of layers that are traced.
CASES = {
    "equal": (lambda layer, y, _: torch.where(y > 0, y, 0.5) * y.shape[0], 1),
    "write": (write, 1),
    "hand_out": (hand_out, 1),
    "two_kinds": (lambda layer, y, _: y * (1 + layer.number % 2), 2),
    "an_int_and_a_float": (lambda layer, y, _: y + (y > 0) * (1.0 if layer.number else 1), 2),
    "a_literal_tensor": (lambda layer, y, _: y * torch.tensor(2.0), 1),
    "a_literal_as_a_number": (lambda layer, y, _: y.roll(torch.tensor(layer.number), 1), 4),
    "an_attribute_as_a_number": (lambda layer, y, _: F.leaky_relu(y, layer.slope), 4),
    "a_buffer_as_a_number": (lambda layer, y, _: y.tril(layer.count), 4),
    "differ_late": (differ_late, 2),
    "a_number_from_data": (lambda layer, y, _: y * int(layer.count), 4),
    "hand_out_a_view": (hand_out_a_view, 4),
    "keep_a_view_of_a_buffer": (keep_a_view_of_a_buffer, 4),
}


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("finish", "traced"), CASES.values(), ids=CASES)
@torch.no_grad()
def test_it_gives_what_eager_does(finish, traced):
    torch.manual_seed(0)
    model, shapes = Stack(finish).eval(), ({0: Dim("rows", min=1, max=8)},)
    source = Source(model, (torch.randn(3, 4),), None, shapes, shares_layers=True)
    program = export(source, lowering.DEFAULT_PRESERVE)
    assert [op.op for op in program.source_ops].count("aten.tanh.default") == traced
    fast, eager = lowering.compile(program), copy.deepcopy(model)
    for x in map(torch.randn, ((5, 4), (1, 4))):
        assert_close(fast(x), eager(x))
