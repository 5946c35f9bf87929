"""Models that use `loop_for`, each with inputs for export and further inputs to run on."""

import runpy
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.export import Dim

import lowering
from lowering import loop_for


def example(name):
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "examples" / f"{name}.py"))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, n, x):
        return self.function(n, x)


def prefixes(n, x, **bounds):
    return loop_for(n, lambda i, x: x[: i.item() + 1].unsqueeze(1), (x,), **bounds)


def two_columns(n, x, **bounds):
    a, b = loop_for(
        n,
        lambda i, x: (x[: i.item() + 1].unsqueeze(1), x[: i.item() + 1].unsqueeze(1) + 1),
        (x,),
        **bounds,
    )
    return a + b


def column_and_row(n, x, **bounds):
    a, b = loop_for(
        n,
        lambda i, x: (x[: i.item() + 1].unsqueeze(1), x[: i.item() + 1].unsqueeze(0) + 1),
        (x,),
        reduction_dim=[0, 1],
        **bounds,
    )
    return a + b.T


def counted_by_size(n, x):
    return loop_for(x.shape[0], lambda i, x: (x[i] * x)[None], (x,))


def counted_by_int(n, x):
    return loop_for(3, lambda i: (x + i,), (), reduction_dim=-1)


def counted_by_item(n, x):
    return loop_for(n.item(), lambda i, x: x * i, (x,))


def closes_over_numbers(n, x):
    longer, count, shift = x.shape[0] + 2, n.item(), x.sum()
    inside = loop_for(
        n, lambda i: x.new_ones(longer) * count + shift + torch.tensor([2.0]) * n.item(), ()
    )
    return inside, x.new_ones(longer) + n.item()


def last_dimension(n, x):
    def body(i, grid, settings):
        return (grid[:, :, : i.item()] * settings["scale"]).long(), grid[0] > i

    return loop_for(n, body, (x.expand(2, 3, -1), {"scale": 2.5}), reduction_dim=[-1, -2])


def indexes_by_i(n, x):
    grid = x[:, None] * torch.arange(12.0)
    ends = torch.arange(12) // 2

    def body(i):
        marks = torch.zeros(12)
        marks[i] = 1
        return grid[None, ..., i], x[ends[i] : ends[i + 1]], marks

    return loop_for(n, body, ())


def sized_by_i(n, x):
    return loop_for(n, lambda i: (torch.arange(i), torch.ones(i.item(), 2), x.repeat(i.item())), ())


def masks(n, x):
    return loop_for(n, lambda i, x: x[x > i], (x,))


def width_from_data(n, x):
    return loop_for(n, lambda i, x: x[x > 2][None] + i, (x,))


def nested(n, x):
    return loop_for(n, lambda i: loop_for(i + 1, lambda j: x[: j.item()] + i, ()), ())


def returns_its_operand(n, x):
    return loop_for(n, lambda i, x: (x, x, i[None]), (x,))


def writes_to_its_own(n, x):
    def body(i, x):
        y = x.clone()
        y[0] = i
        return y.mul_(2)

    return loop_for(n, body, (x,))


def branches(n, x):
    return loop_for(n, lambda i, x: torch.cond(i % 2 == 0, torch.sin, torch.cos, (x,)), (x,))


def in_a_branch(n, x):
    def looped(n, x):
        return loop_for(n, lambda i: x * i, ()).sum()

    return torch.cond(n > 1, looped, lambda n, x: x.sum(), (n, x))


@lowering.composite("test.scale")
def scale(x, factor):
    return x * factor


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.norm = nn.Linear(1, 4), nn.LayerNorm(4)
        self.register_buffer("shift", torch.arange(4.0))
        self.plain = torch.full((4,), 0.5)

    def forward(self, n, x):
        def body(i, x):
            rows = self.norm(self.project(x[: i.item() + 1, None]))
            return scale(torch.softmax(rows + self.shift, 0), 3) + self.plain

        return loop_for(n, body, (x,))


def inputs(n, length):
    return torch.tensor(n), torch.arange(float(length))


@dataclass
class Case:
    model: nn.Module
    example: Any = field(default_factory=lambda: inputs(4, 10))
    dynamic_shapes: Any = (None, {0: Dim.DYNAMIC})

    @property
    def runs(self):
        return [self.example, inputs(0, 5), inputs(1, 2), inputs(9, 7), inputs(3, 37)]


EXAMPLES = [prefixes, two_columns, column_and_row]
FUNCTIONS = [
    *EXAMPLES,
    *(counted_by_size, counted_by_int, counted_by_item, closes_over_numbers, last_dimension),
    *(masks, width_from_data, nested, returns_its_operand, writes_to_its_own),
    *(indexes_by_i, sized_by_i, branches, in_a_branch),
]
CASES = {function.__name__: Case(Function(function)) for function in FUNCTIONS}
CASES["layers"] = Case(Layers().eval())
