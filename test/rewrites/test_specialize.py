"""`Program.specialize`. The op table's dynamic cases also go through it, in test_ops.py."""

import re

import pytest
import torch
import torch.nn.functional as F
from interpreter import interpret
from op_cases import CASES, rand
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering.program.data import load_program

HEIGHT_AND_WIDTH = ({2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "name", ["dynamic_unet", "dynamic_resize_like", "dynamic_nearest", "dynamic_attention"]
)
def test_it_has_the_composites_and_signature_of_a_static_export(name):
    case = CASES[name]
    program = lowering.export(case.model, case.args, dynamic_shapes=case.dynamic_shapes)
    before, args = str(program), case.other_args[-1]
    fixed, static = program.specialize([x.shape for x in args]), lowering.export(case.model, args)
    assert fixed.composites == static.composites != []
    assert fixed.signature == static.signature
    assert not re.search(r"\?x|stablehlo\.\w*(dynamic|dimension_size)", fixed.checked_text)
    assert str(program) == before


def test_sizes_computed_in_floats_are_fixed():
    def model(x):
        return F.interpolate(F.interpolate(x, scale_factor=1.3), scale_factor=0.7, mode="bilinear")

    program = lowering.export(model, (rand(1, 1, 8, 9),), dynamic_shapes=HEIGHT_AND_WIDTH)
    for x in (rand(1, 1, 10, 7), rand(1, 1, 5, 30)):
        assert_close(interpret(program.specialize([x]), x), model(x))


def test_a_shared_body_splits_only_where_shapes_differ():
    def model(a, b):
        return F.gelu(F.gelu(a)), F.gelu(b)

    shapes = ({0: Dim("a")}, {0: Dim("b")})
    program = lowering.export(model, (rand(3), rand(4)), dynamic_shapes=shapes)
    assert str(program).count("func.func private") == 1
    for sizes, bodies in (((5, 5), 1), ((5, 6), 2)):
        a, b = map(rand, sizes)
        fixed = program.specialize({"b": b.shape, "a": a.shape})
        assert str(fixed).count("func.func private") == bodies
        assert_close(interpret(fixed, a, b), model(a, b))


@pytest.mark.parametrize("preserve", [[], ["aten.embedding"]])
def test_it_saves_and_compiles_with_its_checks(tmp_path, preserve):
    model, ids = nn.Embedding(7, 2), torch.tensor([1, 6, 0, 2])
    program = lowering.export(model, (ids[:3],), dynamic_shapes=({0: Dim("n")},), preserve=preserve)
    program.specialize([(4,)]).save(tmp_path)
    assert "custom_call" not in str(load_program(tmp_path))
    fast = lowering.compile(tmp_path)
    assert_close(fast(ids), model(ids))
    with pytest.raises(lowering.CheckError, match="embedding"):
        fast(ids + 1)
    with pytest.raises(lowering.ArgumentError, match="expected size 4"):
        fast(ids[:3])


@pytest.fixture(scope="module")
def pairs():
    n = Dim("n", min=2, max=9)
    args, shapes = (rand(6, 3), rand(3), rand(3)), ({0: 2 * n}, {0: n}, None)
    return lowering.export(lambda a, b, c: a[::2] * b[:, None] + c, args, dynamic_shapes=shapes)


def test_the_example_is_kept_only_if_it_fits(pairs):
    assert pairs.specialize({"a": (6, 3), "b": (3,)}).example_inputs is not None
    assert pairs.specialize({"a": (8, 3), "b": (4,)}).example_inputs is None


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"a": (7, 3), "b": (3,)}, "a multiple of 2"),
        ({"a": (8, 3), "b": (3,)}, "to agree with"),
        ({"a": (20, 3), "b": (10,)}, "4 to 18"),
        ({"a": (8, 4), "b": (4,)}, "expected size 3"),
        ({"a": (8,), "b": (4,)}, "expected rank 2"),
        ({"a": (8, 3), "b": (-4,)}, "expected a shape"),
        ({"a": (8.0, 3), "b": (4,)}, "expected a shape"),
        ({"a": (8, 3)}, "each dynamic input"),
        ({"a": (8, 3), "b": (4,), "d": (1,)}, "each dynamic input"),
        ([(8, 3), (4,)], "a shape for each input"),
        ((8, 3, 4), "expected a shape"),
        (None, "a shape for each input"),
    ],
)
def test_shapes_are_checked_as_a_call_is(pairs, shapes, message):
    with pytest.raises(lowering.ArgumentError, match=message):
        pairs.specialize(shapes)


def test_a_size_of_zero():
    def model(x):
        return x.softmax(0), x.sum(0), x.T @ x

    shapes, empty = ({0: torch.export.Dim("rows")},), torch.ones(0, 4)
    program = lowering.export(model, (torch.ones(3, 4),), dynamic_shapes=shapes)
    torch.testing.assert_close(lowering.compile(program.specialize([empty]))(empty), model(empty))


def test_a_loop_over_an_empty_dimension():
    def model(x):
        return x.cumsum(1), x.sum(1) + 1

    program, empty = (
        lowering.export(model, (rand(2, 3),), dynamic_shapes=({1: Dim("n")},)),
        rand(2, 0),
    )
    assert_close(lowering.compile(program.specialize([empty]))(empty), model(empty))


@pytest.mark.parametrize("length", [1, 2, 5])
def test_windows_and_gaps_at_small_sizes(length):
    def model(x):
        spread = x.slice_scatter(x[..., 1::2] * 2, 2, start=1, step=2)
        return spread, F.conv_transpose1d(x, weight, stride=3), F.avg_pool1d(x, 2, 2, padding=1)

    weight, x = rand(2, 2, 3), rand(1, 2, length)
    program = lowering.export(model, (rand(1, 2, 8),), dynamic_shapes=({2: Dim.DYNAMIC},))
    assert_close(interpret(program.specialize([x]), x), model(x))


def test_a_slice_that_moves_with_the_data_gets_its_static_size():
    def model(x, start):
        for bound in range(170):  # More than Python's stack could follow back.
            start = start.clamp(-bound, 9 + bound)
        first = start.item()
        torch._check(first >= 0)
        torch._check(first < x.shape[0])
        return x[first]

    x, start = rand(7, 4), torch.tensor(2)
    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, None)
    program = lowering.export(model, (rand(9, 3), start), dynamic_shapes=shapes)
    fixed = program.specialize([x, start])
    assert "?" not in str(fixed)
    assert_close(lowering.compile(fixed)(x, start), model(x, start))
