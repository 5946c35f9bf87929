"""`new_ones`, `new_full`, `fill_`, `reshape_as` and `empty_like`: dtypes, views, dynamic shapes."""

import math

import pytest
import torch
from movement_cases import assert_matches_eager
from op_cases import case, dynamic, ramp

import lowering
from lowering.stablehlo.attributes import ELEMENT_TYPES

EXACTLY = {"rtol": 0, "atol": 0}
ONE_OF_EACH = [ramp(2, 3, dtype=dtype) for dtype in ELEMENT_TYPES]
VIEWS = {
    "row": lambda x: x[-1],
    "steps": lambda x: x[1:, ::2],
    "transposed": lambda x: x.t()[1],
    "flattened": lambda x: x.view(-1)[2:5],
    "diagonal": lambda x: x.diagonal(1),
    "chunk": lambda x: x.chunk(2, 1)[1],
    "narrowed": lambda x: x.narrow(0, 1, 2).unsqueeze(0).permute(2, 0, 1),
    "windows": lambda x: x.unfold(1, 2, 3),
    "one of overlapping windows": lambda x: x.unfold(1, 3, 1)[:, 1],
    "expanded": lambda x: x[:, 1].expand(1, -1),
    "one of expanded rows": lambda x: x[1].broadcast_to(3, x.shape[1])[1].view(2, -1)[0],
    "strided": lambda x: x.as_strided((2, 2), (3, 1), 1),
    "strided twice": lambda x: x[1:].as_strided((2, 2), (3, 1))[1],
    "reshaped as": lambda x: x[1:].reshape_as(x[1:].t())[0],
}


def on_each(function):
    return case(lambda tensors: [function(x) for x in tensors], ONE_OF_EACH)


def test_new_tensors_take_the_dtype_of_their_source():
    def model(x):
        return x.new_ones(2), x.new_ones(()), *(x.new_full((2,), v) for v in (6.9, 0, True))

    assert_matches_eager(on_each(model), **EXACTLY)


def test_a_dtype_argument_overrides_the_source():
    def model(x):
        return [(x.new_ones(0, 2, dtype=t), x.new_full((2,), -1, dtype=t)) for t in ELEMENT_TYPES]

    assert_matches_eager(case(model, ramp(2)), **EXACTLY)


def test_extreme_values_are_kept():
    def model(x, i):
        floats = [x.new_full((2,), v) for v in (math.nan, -math.inf, 1e-320, 0.1)]
        return floats, 1 / x.new_full((1,), -0.0), i.new_full((2,), 2**63 - 1), i.new_full((), -6.9)

    assert_matches_eager(case(model, ramp(1).double(), ramp(1).long()), **EXACTLY)


@pytest.mark.parametrize("value", [300, math.nan])
def test_a_value_that_eager_cannot_convert_is_refused(value):
    with pytest.raises(lowering.UnsupportedError, match=r"new_full.*does not fit in torch\.int8"):
        lowering.export(lambda x: x.new_full((2,), value), (ramp(1, dtype=torch.int8),))


def test_sizes_and_values_may_be_dynamic():
    def model(x, i):
        n, m = x.shape
        made = x.new_ones(n + 1, 2 * m), i.new_full((m, n), n * m), x.new_full((n,), m / 4)
        return made, torch.empty_like(x).fill_(n), torch.empty_like(x.t(), dtype=i.dtype).fill_(i)

    example = dynamic(model, lambda n, m: (ramp(n, m), torch.tensor(n)), (3, 4), (1, 1), (5, 2))
    assert_matches_eager(example, **EXACTLY)


def test_fill_converts_to_the_dtype_of_its_target():
    def model(x):
        values = 2.7, True, ONE_OF_EACH[-1][1, 2] / 2, x[0, 1]
        return [x.clone().fill_(value) for value in values]

    assert_matches_eager(on_each(model), **EXACTLY)


def filled_through(names):
    def model(x, value):
        results = {(name, i): x + 1 for name in names for i in range(2)}
        for (name, i), base in results.items():
            VIEWS[name](base).fill_((-1.5, value)[i])
        return list(results.values())

    return model


def test_fill_writes_through_a_view():
    assert_matches_eager(case(filled_through(VIEWS), ramp(4, 6), torch.tensor(7)), **EXACTLY)


def test_fill_writes_through_a_view_of_dynamic_size():
    model = filled_through(["row", "steps", "transposed", "diagonal", "windows", "expanded"])
    example = dynamic(model, lambda n, m: (ramp(n, m), torch.tensor(n)), (4, 8), (5, 11))
    assert_matches_eager(example, **EXACTLY)


def test_only_a_uniform_write_may_go_through_a_view_that_overlaps():
    def model(x):
        y = x * 1e9
        y[:, :1].expand(-1, 3).fill_(2.5)
        y[1].unfold(0, 3, 1).zero_()
        return y, y[2].unfold(0, 1, 2).add_(1).mul_(3)

    assert_matches_eager(case(model, ramp(3, 5)))
    with pytest.raises(lowering.UnsupportedError, match=r"add_.*a view whose elements overlap"):
        lowering.export(lambda x: (x + 1).unfold(0, 3, 1).add_(1), (ramp(5),))


def test_fill_writes_through_a_view_of_an_input():
    def model(x, value):
        x[:, 1].fill_(value)
        x.diagonal().fill_(9)
        x.unfold(1, 1, 3)[2].fill_(-value)
        return x.sum()

    ours, eagers, value = ramp(3, 4), ramp(3, 4), torch.tensor(-2.0)
    assert lowering.compile(model, (ramp(3, 4), value))(ours, value) == model(eagers, value)
    assert torch.equal(ours, eagers)


def test_reshape_as_takes_only_the_shape():
    def model(x):
        other = ONE_OF_EACH[0]
        return x.reshape_as(other.t()), x.t().reshape_as(other), x[:1, :1].reshape_as(other[0, 0])

    assert_matches_eager(on_each(model), **EXACTLY)


def test_reshape_as_checks_dynamic_sizes():
    def model(x, other):
        return x.reshape_as(other) + other

    shapes = [((2, 6), (4, 3)), ((5, 4), (2, 10))]
    example = dynamic(model, lambda a, b: (ramp(*a), ramp(*b).long()), *shapes)
    fast = lowering.compile(model, example.args, dynamic_shapes=example.dynamic_shapes)
    for args in (example.args, *example.other_args):
        torch.testing.assert_close(fast(*args), model(*args), **EXACTLY)
    with pytest.raises(lowering.ArgumentError):
        fast(ramp(2, 6), ramp(4, 4).long())


def test_empty_tensors_have_eagers_types_and_none_of_the_last_calls_memory():
    def model(x, secret):
        n = x.shape[0]
        empties = [
            torch.empty_like(x),
            torch.empty_like(x.t(), dtype=torch.int16),
            torch.empty_like(x[None, None], memory_format=torch.channels_last),
            torch.empty(n, 8, dtype=torch.bool),
            torch.empty_strided((n, 8), (1, n)),
            torch.empty_permuted((n, 8), (1, 0)),
            x.new_empty(n, 8),
            x.new_empty_strided((n, 4), (8, 2)),
        ]
        return empties, (secret @ secret.t()).exp() @ secret

    example = dynamic(model, lambda n: (ramp(n, 8) + 1, torch.full((n, 8), 0.1)), (8,), (5,), (8,))
    fast = lowering.compile(model, example.args, dynamic_shapes=example.dynamic_shapes)
    for args in (example.args, *example.other_args):
        torch.testing.assert_close(fast(*args)[0], [torch.zeros_like(x) for x in model(*args)[0]])
