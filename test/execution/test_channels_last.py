"""An input whose example has its channels last is read in that layout, and outputs follow eager."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import lowering


def last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def model(image, plain, written):
    written += 1
    return image * plain[:1, :1, :1, :1], image.flatten(1)


@pytest.fixture(scope="module")
def fast():
    examples = last(torch.randn(2, 3, 4, 5)), torch.ones(2, 3, 2, 2), last(torch.ones(1, 2, 3, 4))
    sizes = dict.fromkeys(range(4), Dim.DYNAMIC), None, None
    return lowering.compile(model, examples, dynamic_shapes=sizes)


def test_only_such_an_input_is_taken_so(fast):
    assert fast.signature.channels_last == (0,)


def test_outputs_have_eagers_format(fast):
    args = last(torch.randn(3, 5, 4, 7)), torch.ones(2, 3, 2, 2), torch.ones(1, 2, 3, 4)
    assert [x.stride() for x in fast(*args)] == [x.stride() for x in model(*args)]


def test_outputs_are_contiguous_if_the_examples_are():
    fast = lowering.compile(last, (torch.randn(2, 3, 4, 5),))
    assert fast(torch.randn(2, 3, 4, 5)).is_contiguous()


def moves(x):
    return [
        torch.cat([x, x + 1], 1),
        F.pad(x, (1, 1, 1, 1), mode="circular"),
        x.shape[0],
        F.max_pool2d(x, 2, return_indices=True)[1],
    ]


def test_nothing_is_transposed_whatever_the_sizes():
    sizes = ({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO},)
    fast = lowering.compile(moves, (last(torch.randn(2, 16, 6, 6)),), dynamic_shapes=sizes)
    x = last(torch.randn(3, 16, 9, 4))
    torch.testing.assert_close(fast(x), moves(x), check_stride=True)
    joined = lowering.compile(
        lambda x: torch.cat([x, x + 1], 1), (last(torch.randn(2, 16, 6, 6)),), dynamic_shapes=sizes
    )
    assert "transpose" not in {kernel.schedule["algorithm"] for kernel in joined.kernels}


def test_it_is_not_copied(fast, monkeypatch):
    main, seen = fast.runnable_main(), []
    find_slots = main._slots
    monkeypatch.setattr(main, "_slots", lambda dense: seen.extend(dense) or find_slots(dense))
    image = last(torch.randn(2, 3, 4, 5))
    fast(image, torch.ones(2, 3, 2, 2), torch.ones(1, 2, 3, 4))
    assert seen[0].data_ptr() == image.data_ptr()


@pytest.mark.parametrize(
    "lay_out", [last, torch.clone, lambda x: last(x)[:, :, ::2], torch._neg_view]
)
def test_a_call_may_have_any_strides(fast, lay_out, tmp_path):
    fast.save(tmp_path / "artifact")
    image, plain = lay_out(torch.randn(3, 5, 4, 7)), last(torch.randn(2, 3, 2, 2))
    expected = model(image, plain, torch.ones(1, 2, 3, 4))
    for executable in (fast, lowering.load(tmp_path / "artifact")):
        written = last(torch.ones(1, 2, 3, 4))
        assert all(map(torch.equal, executable(image, plain, written), expected))
        assert written.eq(2).all()
    arrays = [x.resolve_neg().numpy() for x in (image, plain, written)]
    results = lowering.load(tmp_path / "artifact", framework="numpy")(*arrays)
    assert all(map(torch.equal, map(torch.from_numpy, results), expected))


def test_a_part_has_its_own_outputs_and_the_models_kernels():
    class Pair(torch.nn.Conv2d):
        def forward(self, x):
            return x + 1, super().forward(x).relu()

    layer, x = Pair(3, 8, 3).eval(), last(torch.randn(2, 3, 6, 7))
    program = lowering.export(layer, (x,))
    (kernel,) = (k for k in lowering.compile(program).kernels if k.name.startswith("conv"))
    part = lowering.compile(lowering.extract(program, kernel=kernel))
    assert kernel.structure in {each.structure for each in part.kernels}
    torch.testing.assert_close(part(x), layer(x)[1])


@pytest.mark.parametrize("lay_out", [last, torch.clone])
def test_nearest_resize_of_rows_that_the_data_picks(lay_out):
    def picked(x, mask):
        return F.interpolate(x[mask], scale_factor=2.01)

    args = lay_out(torch.randn(3, 5, 40, 40)), torch.tensor([True, False, True])
    assert torch.equal(lowering.compile(picked, args)(*args), picked(*args))
