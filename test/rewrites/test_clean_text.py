"""What a program prints is folded and simplified, and still gives eager's results."""

import collections
import re

import pytest
import torch
import torch.nn.functional as F
from interpreter import interpret
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering

X = torch.randn(4, 6)
CUBE = torch.randn(3, 4, 6)
ZEROS = torch.tensor([0.0, -0.0, 2.0])
DYNAMIC = ({0: Dim("n", min=4)},)


def ops_of(program):
    found = re.findall(r'= "?stablehlo\.(\w+)', str(program).split("func.func private")[0])
    return collections.Counter(name for name in found if name != "constant")


def exported(model, *args, **options):
    """Its ops, once the interpreter has given eager's results from the printed text."""
    program = lowering.export(model, tuple(x.clone() for x in args), **options)
    copies = [x.clone() for x in args]
    assert_close(interpret(program, *args), model(*copies), equal_nan=True)
    return ops_of(program)


def packed_mask(size):
    """As `transformers` finds the sequences that are packed into one row."""
    positions = torch.arange(size) + 0
    sequence = (torch.diff(positions, prepend=positions[:1] - 1) != 1).cumsum(0)
    rows, columns = positions[:, None], positions[None]
    return (columns <= rows) & (sequence[rows] == sequence[columns])


def test_a_small_mask_is_one_constant_and_needs_no_checks():
    def model(x):
        return x.where(packed_mask(len(x)), 0)

    assert exported(model, torch.randn(9, 9)) == {"select": 1}
    assert "lowering.assert" not in lowering.export(model, (torch.randn(9, 9),)).checked_text


def test_other_versions_of_mlir_read_a_folded_mask():
    x = torch.randn(13, 13)
    program = lowering.export(lambda x: x.where(packed_mask(13), 0), (x,))
    assert_close(lowering.compile(program.replace(checked_text=str(program)))(x), x.tril())


def test_a_large_mask_is_computed_from_small_constants():
    x = torch.randn(300, 300)
    program = lowering.export(lambda x: x.where(packed_mask(300), 0), (x,))
    assert ops_of(program) == {"broadcast_in_dim": 3, "compare": 1, "select": 1}
    assert len(str(program)) < 12_000
    printed = lowering.compile(program.replace(checked_text=str(program)))
    assert_close(printed(x), x.tril())


def test_a_check_that_always_fails_stays():
    fast = lowering.compile(lambda x: x[torch.arange(5)], (X,))
    with pytest.raises(lowering.CheckError, match="out of bounds"):
        fast(X)


def test_folded_values_have_eagers_bits():
    def table():
        steps = torch.arange(-20, 20)
        scattered = torch.zeros(7).index_add(0, steps % 7, steps * 0.25)
        return (
            (steps * 0.37).sin().exp(),
            (steps / 3).bfloat16() * 3,
            steps // -3,
            scattered,
            0 / -steps,
        )

    with torch.autocast("cpu"):
        program = lowering.export(lambda x: table(), (X,))
    assert not ops_of(program)
    for found, expected in zip(interpret(program, X), table(), strict=True):
        assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("model", "x", "left"),
    [
        (lambda x: (x * 1 / 1 - 0 + -0.0) * torch.ones(6), X, {}),
        (lambda x: x * 1.0, X.half(), {}),
        (lambda x: x * 1.0, X.int(), {"convert": 1}),
        (lambda x: x * torch.ones(2, 1, 1), X, {"broadcast_in_dim": 1}),
        (lambda x: 1 / x - (0 - x), X, {"divide": 1, "subtract": 2}),
        (lambda x: x.exp() + 0, X, {"exponential": 1}),
        (lambda x: (x + torch.zeros(6)).softmax(1), X, {"composite": 1}),
        (lambda x: x & torch.ones(6, dtype=torch.bool), X > 0, {}),
        (lambda x: x.view(2, 12).view(24).view(4, 6), X, {}),
        (lambda x: x.permute(1, 2, 0).permute(2, 0, 1), CUBE, {}),
        (lambda x: x.permute(1, 2, 0).transpose(0, 1), CUBE, {"transpose": 1}),
        (lambda x: torch.cat([x.sin(), x, x.cos()], 1)[:, 6:12], X, {}),
        (lambda x: torch.cat([-x, x])[3:7], X, {"negate": 1, "concatenate": 1, "slice": 1}),
        (lambda x: torch.cat([x, -x])[::2], X, {"negate": 1, "concatenate": 1, "slice": 1}),
        (lambda x: x.float().half(), X.half(), {}),
        (lambda x: x.half().float(), X, {"convert": 2}),
        (lambda x: x.float().int(), X.int() + 2**24 + 1, {"convert": 2}),
    ],
)
@pytest.mark.one_in(2)
def test_what_changes_nothing_is_dropped(model, x, left):
    assert exported(model, x) == left


def test_with_dynamic_sizes():
    assert exported(lambda x: (x + 0) * 1, X.long(), dynamic_shapes=DYNAMIC) == {}


@pytest.mark.parametrize("model", [lambda x: 1 / (x + 0), lambda x: 1 / ((x - -0.0) * 2)])
def test_adding_zero_stays_where_it_clears_a_sign(model):
    assert model(ZEROS)[1] > 0
    exported(model, ZEROS)


def test_weights_that_nothing_reads_are_left_out(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.spare, self.used = nn.Linear(6, 6), nn.Linear(6, 2)
            self.register_buffer("last", torch.zeros(4, 6))

        def forward(self, x):
            self.last.copy_(x)
            return self.used(x + torch.zeros_like(self.spare.bias))

    program = lowering.export(Model(), (X,))
    assert list(program.weights) == ["used.weight", "used.bias", "last"]
    program.save(tmp_path / "saved")
    fast, other = lowering.compile(tmp_path / "saved"), Model()
    fast.update_weights(other.state_dict())
    assert_close(fast(X), other(X))
    assert "aten.linear.default" in program.explain()


def assigned(*index):
    def model(x):
        y = x.sin()
        y[index] = x[index].cos()
        return y

    return model


def cached(cache, new, position):
    cache[1, :, position] = new
    return cache.sum()


UPDATES = {
    "slice": (assigned(slice(1, 3)), X),
    "first columns": (assigned(..., slice(2)), X),
    "selection": (assigned(-1), X),
    "block": (assigned(slice(1, 3), 2, slice(2, 5)), CUBE),
    "slice_scatter": (lambda x: x.slice_scatter(x[:, :2] * 2, 1, 3, 5), X),
    "index_copy": (lambda x: x.index_copy(1, torch.arange(2, 5), x[:, :3]), X),
    "index_put": (lambda x: x.index_put((torch.arange(-3, -1),), x[:2]), X),
    "two aranges": (
        lambda x: x.index_put((torch.arange(2), torch.arange(1, 4)[:, None]), x[:3, :2]),
        X,
    ),
    "moving": (lambda x, at: x.index_copy(1, at + torch.arange(3), x[:, :3]), X, torch.tensor(2)),
    "one token": (cached, CUBE, X[:, :1], torch.tensor([-2])),
}


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.one_in(2)
def test_a_contiguous_update_is_one_dynamic_update_slice(name):
    ops = exported(*UPDATES[name])
    assert ops["dynamic_update_slice"] == 1
    assert not ops.keys() & {"scatter", "pad", "concatenate"}


def test_a_contiguous_update_with_dynamic_sizes():
    program = lowering.export(model := assigned(slice(1, 3)), (X,), dynamic_shapes=DYNAMIC)
    assert ops_of(program)["dynamic_update_slice"] == 1
    assert ops_of(program.specialize([(7, 6)]))["dynamic_update_slice"] == 1
    printed = lowering.compile(program.replace(checked_text=str(program)))
    assert_close(printed(x := torch.randn(7, 6)), model(x))


@pytest.mark.parametrize(
    "model",
    [
        assigned(slice(0, 4, 2)),
        lambda x: x.index_put((torch.arange(-1, 1),), x[:2]),
        lambda x: x.index_put((torch.arange(2), torch.arange(2)), x[3, :2]),
        lambda x: x.index_add(0, torch.arange(2), x[2:]),
        lambda x: torch.cat([x[:1], x[:3] * 2]),
        lambda x: F.pad(x[:2], (0, 0, 1, 1)).where(torch.arange(4)[:, None] > 1, x),
    ],
)
def test_other_writes_keep_their_form(model):
    assert "dynamic_update_slice" not in exported(model, X)


def test_text_without_locations():
    program = lowering.export(lambda x: F.gelu(x), (X,))
    assert program.text() == str(program)
    assert "loc(" in program.text()
    bare = program.text(locations=False)
    assert "loc(" not in bare
    assert_close(lowering.compile(bare)(X), F.gelu(X))
