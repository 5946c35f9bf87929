"""Models with control flow, or with sizes that depend on the data. Eager gives the right values.

Each case has `other_args` that take another branch, or give another size, 0 included.
"""

# ruff: noqa: E501

from dataclasses import replace

import torch
import torch.nn.functional as F
from op_cases import NAN, case, dynamic, each, ints, ramp, rand
from torch import cond, nn, tensor, while_loop
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

import lowering


def calls(model, first, *others):
    return replace(case(model, *first), other_args=others)


def signs(model, *shape):
    """For mixed, all positive and all negative values."""
    x = rand(*shape)
    return calls(model, (x,), (x.abs(),), (-x.abs(),))


def any_length(model, *rest):
    found = dynamic(model, lambda n: (rand(n, *rest),), (5,), (1,), (2,), (19,))
    return replace(
        found, other_args=(*found.other_args, (-rand(3, *rest).abs(),), (rand(3, *rest).abs(),))
    )


def positions(model, x, *rows):
    return calls(model, *((x, *map(tensor, row)) for row in rows))


class Layers(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.norm, self.function = (
            nn.Linear(4, 4),
            nn.Linear(4, 4),
            nn.LayerNorm(4),
            function,
        )

    def forward(self, x):
        return self.function(self, x)


@lowering.composite("test.wave")
def wave(x, gain=2):
    return x.sin() * gain


@lowering.composite("test.positives")
def positives(x):
    return x[x > 0].repeat(2)


@lowering.composite("test.either")
def either(x, y):
    return cond(x.sum() > 0, lambda: x * y, lambda: x - y.cos())


def nested(m, x):
    def step(i, v):
        return i + 1, cond(
            v.sum() > 0,
            lambda: m.a(v).tanh(),
            lambda: scan(lambda c, r: (m.b(c + r).tanh(), c * r), v[0], v)[1],
        )

    return while_loop(lambda i, v: i < 3, step, (tensor(0), x))


def collatz(n):
    def step(count, n):
        return count + 1, cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)

    return while_loop(lambda count, n: n != 1, step, (torch.zeros_like(n), n))[0]


def fill_rows(x):
    def step(i, out):
        out = out.clone()
        out.select(0, i.item()).copy_(x.select(0, i.item()) * i)
        return i + 1, out

    return while_loop(lambda i, out: i < x.shape[0], step, (tensor(0), torch.zeros_like(x)))[1]


def assign(x, start, end):
    y, z = x.clone(), x.clone()
    y[start.item() : end.item()] = 7
    z[start.item()] = -x[end.item() - 1]
    return y, z


def assign_masked(x):
    y = x.clone()
    y[x > 0] = x[x > 0].sqrt()
    return y


def every_nth(x, n):
    torch._check((step := n.item()) > 0)
    return x[::step]


def agreed(x, n):
    torch._check((count := n.item()) == x.shape[0])
    return x + torch.arange(count)


CONTROL_FLOW = {
    "cond_weights": signs(Layers(lambda m, x: cond(x.sum() > 0, lambda t: m.norm(m.a(t)), lambda t: F.gelu(m.b(t)) * 2, (x,))), 3, 4),
    "cond_dynamic": any_length(Layers(lambda m, x: cond(x.sum() > 0, lambda: (wave(m.a(x)), x.sum(0)), lambda: (x * x.shape[0] + tensor([1.0, 2, 3, 4]), x.amax(0)))), 4),
    "cond_on_size": any_length(lambda x: cond(x.shape[0] > 4, torch.sin, torch.cos, (x,)), 3),
    "cond_other_sizes": signs(lambda x: cond(x.sum() > 0, lambda: x[:2].clone(), lambda: torch.cat([x, x])).softmax(0), 3, 4),
    "cond_with_mask": signs(lambda x: cond(x[0] > 0, lambda: x[x > 0.5] * 2, lambda: x[x > 0] + 1), 9),
    "cond_in_composite": signs(lambda x: either(x, x + 1) + either(-x, x), 3, 4),
    "while_halving": calls(lambda x: while_loop(lambda k, v: v.amax() > 1, lambda k, v: (k + 1, v * 0.5), (tensor(0), x)), (ramp(3, 4),), (-ramp(3, 4),)),
    "while_python_int": any_length(lambda x: while_loop(lambda i, v: i < x.shape[0], lambda i, v: (i + 2, v + i), (0, x)), 2),
    "while_swaps": calls(lambda a, b: while_loop(lambda a, b: b != 0, lambda a, b: (b.clone(), a % b), (a, b)), (tensor(84), tensor(36)), (tensor(5), tensor(0))),
    "while_around_cond": calls(collatz, (tensor(6),), (tensor(1),)),
    "while_fills_rows": any_length(fill_rows, 3),
    "three_levels": signs(Layers(nested), 3, 4),
    "scan_recurrent": any_length(Layers(lambda m, x: scan(lambda h, r: (m.norm(m.a(h) + m.b(r)), h * r), torch.zeros(2, 4), x)), 2, 4),
    "scan_options": any_length(lambda x: scan(lambda c, r: ({"sum": c["sum"] + r[0]}, (c["sum"] * r[1], r[0] > 0)), {"sum": x.sum(1)}, (x, x.cos()), dim=1, reverse=True), 3),
    "map_rows": any_length(Layers(lambda m, x: map_rows(lambda r, total: (m.a(r) + total).softmax(-1), x, x.sum())), 2, 4),
    "map_in_map": case(lambda x: map_rows(lambda plane: map_rows(lambda row: row.sort().values, plane), x), rand(2, 3, 4)),
}  # fmt: skip

BOUNDS = [(1, 4), (-2, 9), (3, 2), (-9, -1), (0, 0)]

FROM_DATA = {
    "nonzero": signs(each(lambda x: (x > 0).nonzero(), lambda x: torch.where(x.relu()), lambda x: x[0, 0, 0].relu().nonzero(), lambda x: x.relu().nonzero_static(size=5, fill_value=-7)), 2, 3, 4),
    "masks": signs(each(lambda x: x[x > 0], lambda x: x[x[:, 0, 0] > 0], lambda x: x[:, x[0] > 0], lambda x: x[1, :, x[0, 0] > 0], lambda x: x.masked_select(x[0] > 0), lambda x: x[0, 0].masked_select(x > 0), assign_masked), 2, 3, 4),
    "masks_dynamic": any_length(each(lambda x: x[x > 0], lambda x: x[x[:, 0] > 0], lambda x: x.relu().nonzero(), assign_masked), 3),
    "mask_and_index": calls(lambda x, m, i: x[m, i], (rand(3, 4), tensor([True, False, True]), tensor([-1]))),
    "layers_after_mask": any_length(Layers(lambda m, x: (lambda y: (m.norm(m.a(y)), y.mean(0), (y @ y.T).softmax(-1), torch.cat([y, x]), y.shape[0], y[1:], y[::2]))(x[x[:, 0] > 0])), 4),
    "mask_in_composite": signs(lambda x: positives(x).sum() + positives(-x), 7),
    "item_in_slice": positions(lambda x, a, b: (x[a.item() : b.item()], x[: b.item()] + x[: b.item()], x[:, a.item() :], x[a.item() : b.item() : 2]), rand(6, 5), *BOUNDS),
    "item_as_index": positions(lambda x, i: (x[i.item()], x[:, i.item()], x.narrow(0, i.item(), 1), x[i]), rand(4, 5), (1,), (-1,), (3,), (-4,)),
    "item_as_step": positions(every_nth, rand(7), (2,), (1,), (9,)),
    "item_in_assignment": positions(assign, rand(6, 2), (1, 4), (-2, 6), (3, 2)),
    "item_as_size": positions(lambda x, n: (torch.arange(n.item()), x.new_ones(n.item(), 2), x.expand(n.item(), 3), x.repeat(n.item())), rand(3), (2,), (0,), (5,)),
    "item_as_number": signs(lambda x: (x * x.sum().item(), x.argmax().item() + 1, x.amax().item() / 2, x + (x[0] > 0).item(), (x[0] > 0).item()), 5),
    "item_equals_size": dynamic(agreed, lambda n: (rand(n), tensor(n)), (3,), (6,)),
    "split_by_data": calls(lambda x, n: x.split(n.tolist()), (rand(6, 2), tensor([1, 2, 3])), (rand(6, 2), tensor([0, 6, 0]))),
    "repeat_interleave": calls(lambda x, n: (x.repeat_interleave(n, 0), torch.repeat_interleave(n.int()), x.repeat_interleave(n[:1]), x.repeat_interleave(2, 1)), (rand(4, 2), tensor([2, 0, 3, 1])), (rand(4, 2), tensor([0, 0, 0, 0]))),
    "repeat_interleave_sized": calls(lambda x, n: x.repeat_interleave(n, output_size=5), (rand(3), tensor([2, 0, 3])), (rand(3), tensor([0, 5, 0]))),
    "unique": dynamic(lambda x: (x.unique(return_inverse=True, return_counts=True), x.unique_consecutive(return_inverse=True, return_counts=True), x.unique(dim=0, return_inverse=True, return_counts=True), x.unique_consecutive(dim=-1)), lambda n: (ints(0, 2, n, 3),), (9,), (1,), (4,)),
    "unique_floats": case(lambda x: x.unique(return_counts=True), tensor([2.0, NAN, -1.0, 2.0, NAN])),
    "bincount": dynamic(lambda x, w: (x.bincount(), x.bincount(w), x.bincount(minlength=5), x[x > 9].bincount()), lambda n: (ints(0, 7, n), rand(n)), (9,), (1,)),
}  # fmt: skip

CASES = CONTROL_FLOW | FROM_DATA


def eager(model, *args):
    """Skips the `torch.compile` that PyTorch wraps control flow in, but for `scan`'s pytrees."""
    with torch.compiler.set_stance(
        "default" if model is CASES["scan_options"].model else "force_eager"
    ):
        return model(*args)
