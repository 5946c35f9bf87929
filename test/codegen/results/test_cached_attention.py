"""Attention that reads its keys where they are stored, for few queries and for many."""

import math

import pytest
import torch
import torch.nn.functional as F
from codegen.results.comparing import assert_near
from torch.export import Dim

import lowering

pytestmark = pytest.mark.usefixtures("guarded")


def grouped(q, k, v, mask):
    return [F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)]


def repeated(q, k, v, mask):
    k, v = (x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for x in (k, v))
    return [F.scaled_dot_product_attention(q, k, v, mask, scale=2.0)]


def tiled(q, k, v, mask):
    """Neighbouring heads have other keys."""
    return [F.scaled_dot_product_attention(q, k.repeat(1, 3, 1, 1), v.repeat(1, 3, 1, 1), mask)]


def causal(q, k, v, _):
    return [F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)]


def inputs(queries, keys, width=16, value_width=16, heads=1, window=20):
    """Each query sees a window that ends before the last keys. The very first sees nothing."""
    q, k = torch.randn(2, 6, queries, width), torch.randn(2, 2, keys, width)
    last = torch.arange(queries)[:, None] + torch.randint(keys, (2, heads, 1, 1))
    mask = (torch.arange(keys) <= last) & (torch.arange(keys) > last - window)
    mask[0, 0, 0] = False
    return q, k, torch.randn(2, 2, keys, value_width), mask


def compile_for_any_lengths(model, example, **options):
    queries, keys = Dim("queries", min=1), Dim("keys", min=1)
    shapes = {2: queries}, {2: keys}, {2: keys}, {2: queries, 3: keys}
    return lowering.compile(model, example, dynamic_shapes=shapes, **options)


def groups(fast):
    return [x.schedule.get("group") for x in fast.kernels if x.name.startswith("attention")]


@pytest.mark.cpu_only
@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    ("model", "group", "sizes"),
    [
        (grouped, 3, {"width": 64, "value_width": 80}),
        (repeated, 3, {"width": 13, "value_width": 21, "heads": 6}),
        (tiled, 1, {"width": 3, "value_width": 1, "window": 999}),
        (causal, 3, {}),
    ],
)
def test_any_number_of_queries(model, group, sizes, target):
    fast = compile_for_any_lengths(model, inputs(4, 9, **sizes), target=target)
    assert groups(fast) == [group]
    assert not [x for x in fast.kernels if x.name.startswith("pack")]
    for queries, keys in ((1, 1), (1, 37), (2, 600), (5, 16), (6, 7), (17, 64), (70, 600)):
        given = inputs(queries, keys, **sizes)
        assert_near(fast(*given), model(*given))


@pytest.mark.cpu_only
@pytest.mark.parametrize("queries", [1, 30])
def test_no_key_past_the_last_visible_one_is_read(queries):
    q, k, v, _ = inputs(queries, 100)
    mask = torch.zeros(queries, 100).masked_fill(torch.arange(100) >= 41, -math.inf)
    fast, expected = lowering.compile(grouped, (q, k, v, mask)), grouped(q, k, v, mask)
    k[:, :, 41:] = v[:, :, 41:] = math.nan
    assert_near(fast(q, k, v, mask), expected)
    mask[0, 99] = math.nan
    assert fast(q, k, v, mask)[0][:, :, 0].isnan().all()


@pytest.mark.cpu_only
def test_a_schedule_may_choose_another_group():
    given = inputs(2, 50)
    program = lowering.export(grouped, given)
    kernel = next(x for x in lowering.compile(program).kernels if x.name.startswith("attention"))
    for group in (0, 1):
        fast = lowering.compile(
            program, schedules=lowering.Schedules().changed(kernel, group=group)
        )
        assert groups(fast) == [group]
        assert_near(fast(*given), grouped(*given))
    with pytest.raises(lowering.ArgumentError, match="group must divide 3"):
        lowering.compile(program, schedules=lowering.Schedules().changed(kernel, group=2))
