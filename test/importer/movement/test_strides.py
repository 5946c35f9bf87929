"""`as_strided` and `resize_` see memory, which compiled code lays out in its own way."""

import pytest
import torch
from movement_cases import assert_matches_eager
from op_cases import case, dynamic, ramp

import lowering


def first_four(x):
    return x.as_strided((2, 2), (1, 2))


def test_intermediates_have_eagers_layout():
    def model(x):
        turned = x.t()
        computed = turned.sin(), turned.tril(), turned.flip(0), turned.softmax(0), turned.clone()
        views = x[1:], x[:, 1::2], (x + 1)[2].expand(3, 4), turned.contiguous()
        return [first_four(y) for y in (*computed, *views)], (turned + 1).resize_(2, 5)

    assert_matches_eager(case(model, ramp(3, 4)))


def test_the_elements_that_a_resize_adds_are_zero():
    fast = lowering.compile(lambda x: (x + 1).resize_(2, 3), (ramp(4),))
    assert fast(ramp(4)).tolist() == [[1, 2, 3], [4, 0, 0]]


def test_overlapping_windows_of_dynamic_size():
    def model(x):
        y = x.exp()
        return y.as_strided((y.shape[0] - 2, 3, 2), (y.stride(0), y.stride(0), 1))

    assert_matches_eager(dynamic(model, lambda n, m: (ramp(n, m) / 9,), (6, 3), (8, 4)))


def test_an_input_must_keep_the_layout_of_its_example(tmp_path):
    turned = ramp(4, 3).t()
    lowering.compile(first_four, (turned,)).save(tmp_path / "saved")
    fast = lowering.load(tmp_path / "saved")
    for same_order in (turned, ramp(5, 3)[1:].t()):
        assert torch.equal(fast(same_order), first_four(same_order))
    for other in (ramp(3, 4), ramp(4, 6)[:, ::2].t()):
        with pytest.raises(lowering.ArgumentError, match=r"'x'.*memory order \[1, 0\]"):
            fast(other)


def test_gaps_do_not_matter_once_an_input_is_computed_on():
    def model(x):
        return first_four(-x)

    fast, with_gaps = lowering.compile(model, (ramp(3, 4),)), ramp(3, 8)[:, ::2]
    assert torch.equal(fast(with_gaps), model(with_gaps))
    with pytest.raises(lowering.ArgumentError, match="memory order"):
        fast(ramp(4, 3).t())


def test_an_offset_counts_from_the_start_of_the_storage():
    def model(x):
        x[0] = -1
        return x.as_strided((3,), (2,), 5).clone()

    fast = lowering.compile(model, (ramp(12)[5:],))
    assert torch.equal(fast(ramp(12)[5:]), model(ramp(12)[5:]))
    with pytest.raises(lowering.ArgumentError, match="storage offset 5, got 0"):
        fast(ramp(7))


@pytest.mark.parametrize("offset", [0, 8])
def test_memory_outside_an_input_is_refused(offset):
    with pytest.raises(lowering.UnsupportedError, match=r"as_strided.*pass the whole"):
        lowering.export(lambda x: x.as_strided((3,), (1,), offset), (ramp(12)[5:9],))
