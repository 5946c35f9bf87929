"""Awkward arguments and results of compiled calls, against eager."""

import collections
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from op_cases import ramp
from torch import nn
from torch.testing import assert_close

import lowering

Pair = collections.namedtuple("Pair", "left right")


def check(model, *args, **kwargs):
    fast = lowering.compile(model, args, kwargs)
    assert_close(fast(*args, **kwargs), model(*args, **kwargs), equal_nan=True)
    return fast


def test_tensors_without_elements():
    linear, conv, norm = nn.Linear(3, 2), nn.Conv2d(2, 3, 3, padding=1), nn.LayerNorm(3)

    @torch.no_grad()
    def model(rows, images, ids, full):
        filled = full.clone()
        filled[ids] = rows
        attended = F.scaled_dot_product_attention(rows[None], full[None], full[None])
        return (
            *(linear(rows), norm(rows), rows.softmax(0), rows.softmax(1), rows.T @ rows, attended),
            *(conv(images), F.max_pool2d(images, 2), F.interpolate(images, scale_factor=2.0)),
            *(rows.mean(), rows.amax(1), rows.argmax(1), rows.any(), rows.all(0), rows.cumsum(0)),
            *(full[ids], F.embedding(ids, full), filled, full[:, 2:1], full.repeat(0, 2)),
            *(F.pad(rows, (0, 0, 1, 1), value=2), rows.sort(0).values, rows.logsumexp(0)),
            *(torch.cat([torch.tensor([]), full]), torch.arange(0), rows.view(3, 0, 5), rows),
        )

    check(model, ramp(0, 3), ramp(0, 2, 4, 4), ramp(0, dtype=torch.int64), ramp(4, 3))


def test_tensors_without_dimensions():
    def model(x, i, full):
        return (
            *(x.sum(0), x.amax(-1), *x.max(0), x.log_softmax(0), x.flip(0), x.transpose(0, -1)),
            *(x.flatten(), x.expand(2), torch.stack([x, x]), *x.sort(), x.gather(0, i * 0)),
            *(full[i], full[:, i], full.masked_fill(full > 2, x), full.clamp(max=x), x**i),
            *(x.index_select(0, i * 0), x.var(correction=0), x.squeeze(0), x.cumprod(0), x),
        )

    check(model, torch.tensor(2.5), torch.tensor(-2), ramp(3, 4))


def test_any_layout_of_an_input_and_the_same_tensor_twice():
    def model(a, b):
        return a @ b - a.flatten().view(4, 4) * 2

    strided = ramp(4, 4).t()
    fast = check(model, strided, strided)
    layouts = [
        ramp(4, 4),
        strided,
        ramp(9, 13)[1::2, 1::3],
        ramp(4).expand(4, 4),
        ramp(17)[1:].view(4, 4),
        ramp(7).unfold(0, 4, 1),
        torch.complex(ramp(4, 4), ramp(4, 4)).conj().imag,
        nn.Parameter(ramp(4, 4)),
    ]
    for a, b in itertools.product(layouts, repeat=2):
        assert_close(fast(a, b), model(a, b))


def test_nested_arguments_and_results_that_are_not_tensors():
    def model(batch, scale=2, *more, mask=None, mode="sum", **named):
        total = batch["pair"].left * scale + batch["list"][1][0] + more[0] + named["extra"]
        return {
            "pair": Pair(total, None),
            "twice": [total, total, batch["pair"].right],
            "plain": (total.shape[0], 2.5, True, mode, math.inf),
            "read": (total.sum().item(), total.argmax().item(), total.any().item()),
            "nothing": ((), {}),
        }

    def call(function, x):
        batch = {"pair": Pair(x, x + 1), "list": [None, (x * 3,)]}
        return function((batch, 3, -x), {"extra": x / 2, "mask": None})

    fast = call(lambda args, kwargs: lowering.compile(model, args, kwargs), ramp(3))
    actual, expected = (call(lambda a, k, f=f: f(*a, **k), 5 - ramp(3)) for f in (fast, model))
    assert repr(actual) == repr(expected)


@pytest.mark.parametrize("by_name", [False, True])
def test_dynamic_sizes_of_arguments_that_go_through_kwargs(by_name):
    def model(x, **named):
        return x[:, None] + named["y"] * named["scale"]

    shapes = {"x": None, "named": {"scale": None, "y": {0: torch.export.Dim("n")}}}
    shapes = shapes if by_name else tuple(shapes.values())
    fast = lowering.compile(model, (ramp(2),), {"y": ramp(3), "scale": 2}, dynamic_shapes=shapes)
    assert_close(fast(ramp(2), scale=2, y=ramp(5)), model(ramp(2), scale=2, y=ramp(5)))


@pytest.mark.parametrize("result", [None, 3, ()])
def test_a_model_that_returns_no_tensor(result):
    assert lowering.compile(lambda x: result, (ramp(2),))(ramp(2)) == result


def test_type_promotion():
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.half, torch.bfloat16]
    vectors = [torch.tensor([0, 1, 3, 100]).to(dtype) for dtype in (*dtypes, torch.float32)]
    scalars = [torch.tensor(3), torch.tensor(0.1, dtype=torch.float64)]

    def model(vectors, scalars):
        pairs = [*itertools.combinations(vectors, 2)]
        pairs += itertools.product(vectors, [*scalars, True, 2, 2.5])
        return [(a * b + a, a / b < b) for a, b in pairs]

    check(model, vectors, scalars)


def test_a_random_op_without_a_rule_is_refused_unless_nothing_reads_it():
    with pytest.raises(lowering.UnsupportedError, match=r"poisson.*test_calls.py:\d+.*random"):
        lowering.export(lambda x: x + torch.poisson(x), (ramp(3),))

    def layer_drop(x, training=False):
        chance = torch.poisson(torch.ones([]))
        return x if training and chance < 0.5 else x + 1

    check(layer_drop, ramp(3))
