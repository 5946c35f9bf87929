"""Bad data raises an exception that names its cause, and costs nothing more."""

import os
from pathlib import Path

import pytest
import torch
from op_cases import rand
from torch import tensor
from torch.export import Dim

import lowering


def model(x, index, count, side, repeats, lengths, other):
    torch._check((n := count.item()) <= 2**60)
    torch._assert_async(x.isfinite().all(), "x must be finite")
    rows = torch.while_loop(
        lambda i, total: i < index[1],
        lambda i, total: (i + 1, total + x.index_select(0, i[None])),
        (tensor(0), torch.zeros(1, 512)),
    )[1]
    chosen = x[x[:, 0] > 0]
    return (
        x[index[0].item()],
        rows,
        torch.ones(16 * n),
        torch.ones([side.item()] * 3),
        torch.repeat_interleave(repeats),
        x.split(lengths.tolist()),
        chosen.amax(0),
        chosen + x[other],
    )


X = rand(4, 512).index_fill(1, tensor(0), 1)
GOOD = {
    "x": X,
    "index": tensor([-1, 3]),
    "count": tensor(2),
    "side": tensor(3),
    "repeats": tensor([1, 2, 0, 1]),
    "lengths": tensor([1, 3]),
    "other": torch.ones(4, dtype=torch.bool),
}
HERE = r" at .*test_bad_input\.py:\d+"
Check = lowering.CheckError
BAD = {
    "size_out_of_range": ({"x": rand(9, 512)}, lowering.ArgumentError, "to 8, got 9"),
    "sizes_disagree": ({"x": X[:3]}, lowering.ArgumentError, "to agree with"),
    "index": ({"index": tensor([4, 3])}, Check, f"select.*{HERE}: index out of bounds"),
    "negative_index": ({"index": tensor([-5, 3])}, Check, "index out of bounds"),
    "index_in_loop": ({"index": tensor([0, 5])}, Check, f"index_select.*{HERE}: index out of"),
    "check": ({"count": tensor(2**61)}, Check, f"it needs n <= {2**60}, where n is .*item"),
    "assertion": ({"x": X / 0}, Check, "x must be finite"),
    "negative_size": ({"count": tensor(-1)}, Check, ">= 0|negative"),
    "huge_size": ({"count": tensor(2**40)}, MemoryError, f"ones.*{HERE}: cannot allocate"),
    "size_wraps_to_zero": ({"count": tensor(2**60)}, MemoryError, "cannot allocate"),
    "product_wraps_to_zero": ({"side": tensor(2**22)}, MemoryError, "cannot allocate"),
    "more_than_the_machine": ({"side": tensor(2**15)}, MemoryError, "memory|allocate"),
    "sum_wraps_to_zero": ({"repeats": tensor([2**62] * 4)}, MemoryError, "cannot allocate"),
    "negative_repeats": ({"repeats": tensor([1, -1, 0, 0])}, Check, "repeats is negative"),
    "split": ({"lengths": tensor([2, 3])}, Check, "n.* == .*, where"),
    "maximum_of_nothing": (
        {"x": -X, "other": ~GOOD["other"]},
        Check,
        "it needs n >= 1, where n is size 0",
    ),
    "counts_disagree": ({"other": tensor([True, True, False, True])}, Check, "it needs n == n1"),
}


@pytest.fixture(scope="module")
def fast():
    rows = {0: Dim("rows", max=8)}
    shapes = dict.fromkeys(GOOD) | {"x": rows, "other": rows}
    return lowering.compile(model, tuple(GOOD.values()), dynamic_shapes=shapes)


@pytest.fixture(scope="module")
def expected():
    with torch.compiler.set_stance("force_eager"):
        return model(**GOOD)


@pytest.mark.parametrize("name", BAD)
def test_bad_input_names_its_cause_and_the_next_call_works(fast, expected, name):
    changes, kind, message = BAD[name]
    with pytest.raises(kind, match=message):
        fast(**GOOD | changes)
    torch.testing.assert_close(fast(**GOOD), expected)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_failed_call_leaks_nothing(fast):
    # Each call has filled 4 MiB by the time that it fails.
    late = GOOD | {"count": tensor(2**16)} | BAD["counts_disagree"][0]

    def fail(times):
        for _ in range(times):
            with pytest.raises(Check):
                fast(**late)
        return resident_bytes()

    before = fail(5)
    assert fail(50) - before < 20 * 2**20


def test_a_product_of_input_sizes_cannot_wrap_around():
    def power(x):
        return x.expand(*[x.shape[0]] * 4).contiguous()

    fast = lowering.compile(power, (rand(3),), dynamic_shapes=({0: Dim.DYNAMIC},))
    with pytest.raises(MemoryError):
        fast(torch.ones(2**16))
    with pytest.raises(lowering.ArgumentError, match="at most 2147483647"):
        fast(torch.ones(1).expand(2**31))
    torch.testing.assert_close(fast(x := rand(2)), power(x))


def test_a_squeeze_that_would_change_the_rank_fails():
    fast = lowering.compile(lambda x: x.nonzero().squeeze(), (torch.ones(3),))
    assert fast(tensor([1.0, 0, 1])).tolist() == [0, 2]
    with pytest.raises(Check, match=r"squeeze.*has size 1"):
        fast(tensor([1.0, 0, 0]))


def test_a_value_from_the_data_must_fit_the_dtype_that_it_fills():
    def model(x, whole, real):
        return x.clone().fill_(whole.item()), torch.full_like(x, real.item(), dtype=torch.int8)

    x = torch.zeros(3, dtype=torch.uint8)
    fast = lowering.compile(model, (x, tensor(1), tensor(1.0)))
    for values in ((255, 127.0), (-255, -128.0)):
        torch.testing.assert_close(fast(x, *map(tensor, values)), model(x, *map(tensor, values)))
    for values in ((256, 0.0), (-256, 0.0), (0, 127.5), (0, float("nan"))):
        with pytest.raises(Check, match="does not fit in"):
            fast(x, *map(tensor, values))


def test_padding_from_the_data_cannot_crop_too_much():
    def model(x, n):
        return torch.nn.functional.pad(x, (n.item(), 1))

    fast = lowering.compile(model, (x := rand(4), tensor(1)))
    torch.testing.assert_close(fast(x, tensor(-4)), model(x, tensor(-4)))
    with pytest.raises(Check, match="cannot crop more"):
        fast(x, tensor(-5))
