"""A call is checked against whatever else the model's Python asked about the example."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.testing import assert_close

import lowering


def ramp(*shape):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).view(shape)


PLAIN, TRANSPOSED, SPACED, SHIFTED = ramp(3, 3), ramp(3, 3).T, ramp(3, 6)[:, ::2], ramp(4, 3)[1:]


def written_copy(x):
    y = x * 2
    z = y if y.is_contiguous() else y.contiguous()
    z.add_(1)
    return y


def in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda: x + 1 if x.is_contiguous() else x - 1, lambda: x * 2)


def in_a_loop(x):
    start = torch.tensor(0), torch.zeros(2)
    return torch.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y + x.stride(0)), start)[1]


DECIDED = {
    "is_contiguous in a branch": (in_a_branch, PLAIN, TRANSPOSED),
    "stride in a loop": (in_a_loop, PLAIN, TRANSPOSED),
    "is_contiguous": (lambda x: x + 1 if x.is_contiguous() else x - 1, PLAIN, TRANSPOSED),
    "is_contiguous of gaps": (lambda x: x + x.is_contiguous(), SPACED, PLAIN),
    "is_contiguous of a result": (lambda x: x + x.relu().is_contiguous(), TRANSPOSED, PLAIN),
    "is_contiguous before a write": (written_copy, PLAIN, TRANSPOSED),
    "stride": (lambda x: x * x.stride()[0], PLAIN, SPACED),
    "stride that is compared": (lambda x: x + 1 if x.stride(1) == 1 else x, PLAIN, TRANSPOSED),
    "dim_order": (lambda x: x * x.dim_order()[0], PLAIN, TRANSPOSED),
    "storage_offset": (lambda x: x + x[1].storage_offset(), SHIFTED, PLAIN),
    "requires_grad": (lambda x: x + x.requires_grad, PLAIN, ramp(3, 3).requires_grad_()),
    "grad_fn": (lambda x: x + (x.grad_fn is None), PLAIN, ramp(3, 3).requires_grad_() * 2),
}


@pytest.mark.one_in(4)
@pytest.mark.parametrize("name", DECIDED)
def test_an_answer_that_decides_the_result_is_checked(name):
    model, example, other = DECIDED[name]
    fast = lowering.compile(model, (example,))
    assert_close(fast(example), model(example))
    with pytest.raises(lowering.ArgumentError, match=f"through {name.split()[0]} at .*questions"):
        fast(other)


def test_answers_that_only_choose_a_copy_leave_the_call_free():
    def dense(x):
        return x if x.is_contiguous() else x.contiguous()

    def model(x):
        for _ in range(3):
            x = dense(x).relu() + 1
        if x.stride(-1) != 1:
            x = x.contiguous()
        flat = x.view(-1) if x.stride(0) == 3 and x.is_contiguous() else x.reshape(-1)
        x = x + flat[:3]
        return (x.detach() if x.requires_grad else x) @ x[:3], (x @ x[:3]).stride(0)

    fast = lowering.compile(model, (PLAIN,))
    for x in (TRANSPOSED, SPACED, ramp(3, 3).requires_grad_()):
        assert_close(fast(x), model(x))


def test_a_saved_model_checks_at_other_sizes(tmp_path):
    model = DECIDED["is_contiguous"][0]
    lowering.compile(model, (PLAIN,), dynamic_shapes=({0: Dim("n", min=2)},)).save(tmp_path)
    fast = lowering.load(tmp_path)
    assert_close(fast(ramp(5, 3)), ramp(5, 3) + 1)
    with pytest.raises(lowering.ArgumentError, match="memory order"):
        fast(ramp(3, 5).T)


@pytest.mark.parametrize("is_same", [False, True])
def test_identity_is_checked_where_it_decides_the_result(is_same):
    def mix(a, b):
        return a * 3 if a is b else a + b

    calls = [(PLAIN, SHIFTED), (PLAIN, PLAIN)]
    fast = lowering.compile(mix, calls[is_same])
    assert_close(fast(*calls[is_same]), mix(*calls[is_same]))
    with pytest.raises(lowering.ArgumentError, match=r"'b': expected .* 'a'.* in mix"):
        fast(*calls[not is_same])


def test_identity_is_free_where_it_only_saves_work():
    def mix(a, b):
        first = a.relu()
        return first + (first if a is b else b.relu())

    fast = lowering.compile(mix, (PLAIN, PLAIN))
    for pair in ((PLAIN, PLAIN), (PLAIN, SHIFTED)):
        assert_close(fast(*pair), mix(*pair))


@pytest.mark.parametrize(("scale", "is_free"), [(2.01, False), (1.5, True)])
def test_nearest_resize_checks_the_layout_only_where_eager_depends_on_it(scale, is_free):
    def model(x):
        return F.interpolate(x + 1, scale_factor=scale)

    x = ramp(1, 4, 40, 40)
    last = x.contiguous(memory_format=torch.channels_last)
    assert torch.equal(model(x), model(last)) == is_free
    fast = lowering.compile(model, (x,))
    assert_close(fast(x), model(x))
    if is_free:
        assert_close(fast(last), model(last))
    else:
        with pytest.raises(lowering.ArgumentError, match="upsample_nearest2d"):
            fast(last)


@pytest.mark.parametrize("sizes", [None, ({2: torch.export.Dim.AUTO},)], ids=["static", "dynamic"])
def test_nearest_resize_has_the_layout_that_eager_really_gives(sizes):
    def model(x):
        images = x.roll(1, 2), torch.cat([x, x], 1), F.pad(x, (1, 1, 1, 1), mode="circular")
        return [F.interpolate(image, scale_factor=2.01) for image in images]

    x = ramp(2, 4, 40, 40).contiguous(memory_format=torch.channels_last)
    assert_close(lowering.compile(model, (x,), dynamic_shapes=sizes)(x), model(x))


def test_that_layout_passes_into_a_branch_and_out_of_it():
    def enlarge(y):
        return F.interpolate(y, scale_factor=2.01).contiguous()

    def model(x):
        inside = torch.cond(x.sum() > 0, enlarge, lambda y: enlarge(y) * 2, (x.roll(1, 2),))
        rolled = torch.cond(x.sum() > 0, lambda y: y.roll(1, 2), lambda y: y.roll(2, 2), (x,))
        return inside, enlarge(rolled)

    x = ramp(2, 4, 40, 40).contiguous(memory_format=torch.channels_last)
    assert_close(lowering.compile(model, (x,))(x), model(x))


def test_a_dynamic_int_or_size_passes_for_an_int():
    def kind(n):
        return isinstance(n, int) + 2 * (type(n) is int)

    def model(x, n):
        return torch.cond(x.sum() > 0, lambda: x * kind(x.dim()), lambda: x * 9) + kind(n) + n

    assert_close(
        lowering.compile(model, (PLAIN, 3), dynamic_shapes=(None, Dim.DYNAMIC))(PLAIN, 4),
        model(PLAIN, 4),
    )
    fast = lowering.compile(
        lambda x: x + isinstance(x.shape[0], int), (PLAIN,), dynamic_shapes=({0: Dim("n", min=2)},)
    )
    assert_close(fast(PLAIN), PLAIN + 1)
