"""Dynamic dimensions of size 1, in a call and in the example."""

import pytest
import torch
import torch.nn.functional as F
from flow_cases import Layers
from op_cases import rand
from torch import nn, tensor
from torch.export import Dim

import lowering

BATCH = Dim("batch", max=3)


@pytest.mark.parametrize("dim", [BATCH, Dim.DYNAMIC, Dim.AUTO], ids=["named", "dynamic", "auto"])
def test_an_example_of_size_one_is_widened(dim):
    def model(x, *, gain):
        return (x * gain).softmax(0)

    shapes = {"x": {0: dim}, "gain": {0: dim}}
    program = lowering.export(model, (rand(1, 4),), {"gain": rand(1, 1)}, dynamic_shapes=shapes)
    assert [tuple(x.shape) for x in program._example_inputs] == [(1, 4), (1, 1)]
    fast = lowering.compile(program)
    for size in (1, 2, 3):
        x, gain = rand(size, 4), rand(size, 1)
        torch.testing.assert_close(fast(x, gain=gain), model(x, gain=gain))


def test_a_derived_dimension_is_widened_with_its_root():
    shapes = ({0: BATCH}, {0: 2 * BATCH})
    fast = lowering.compile(lambda a, b: a.repeat(2) + b, (rand(1), rand(2)), dynamic_shapes=shapes)
    a, b = rand(3), rand(6)
    torch.testing.assert_close(fast(a, b), a.repeat(2) + b)


def test_an_example_that_cannot_be_widened_is_refused_with_that_reason():
    with pytest.raises(lowering.ExportError, match="dimension 0 of 'x' has size 1 in the example"):
        lowering.export(lambda x: x.squeeze(), (rand(1, 4),), dynamic_shapes=({0: BATCH},))


def test_an_automatic_dimension_that_broadcasts_stays_static_with_a_warning():
    shapes = ({0: Dim.AUTO}, None)
    with pytest.warns(UserWarning, match="dimension 0 of 'a' stays static: it has size 1"):
        fast = lowering.compile(lambda a, b: a + b, (rand(1), rand(3)), dynamic_shapes=shapes)
    a, b = rand(1), rand(3)
    torch.testing.assert_close(fast(a, b), a + b)


def test_size_one_works_where_it_leaves_a_slice_empty():
    def model(x):
        return (
            x[1:] - x[:-1],
            x[1:, 0].contiguous().sum(),
            x.sum(1)[1:] * 2,
            torch.cat([x[:1], x[1:] * 2]),
        )

    fast = lowering.compile(model, (rand(5, 3),), dynamic_shapes=({0: Dim.DYNAMIC},))
    for x in (rand(1, 3), rand(2, 3), rand(4, 3)):
        torch.testing.assert_close(fast(x), model(x))


def test_size_one_works_though_the_examples_index_is_too_large_for_it():
    shapes = ({0: Dim.DYNAMIC}, None)
    fast = lowering.compile(lambda x, i: x[i], (rand(5), tensor([4])), dynamic_shapes=shapes)
    assert fast(tensor([7.0]), tensor([0])).tolist() == [7]


def test_size_one_works_at_the_bottom_of_a_u_net():
    def u_net(m, x):
        low = m.inner(F.max_pool2d(m.outer(x), 2))
        return torch.cat([x, F.interpolate(low.relu(), scale_factor=2.0, mode="bilinear")], 1)

    model = Layers(u_net)
    model.outer, model.inner = nn.Conv2d(2, 3, 3, padding=1), nn.Conv2d(3, 3, 3, padding=1)
    shapes = ({2: 2 * Dim("rows", min=1, max=64), 3: 2 * Dim("columns", min=1, max=64)},)
    fast = lowering.compile(model.eval(), (rand(1, 2, 8, 12),), dynamic_shapes=shapes)
    for x in (rand(1, 2, 2, 2), rand(1, 2, 38, 2), rand(1, 2, 2, 6), rand(1, 2, 10, 34)):
        torch.testing.assert_close(fast(x), model(x))


def test_a_derived_size_of_one_is_refused_where_the_model_asks_for_it():
    def model(x):
        return x[1:] * (3 if x[1:].shape[0] == 1 else 2)

    program = lowering.export(model, (rand(5),), dynamic_shapes=({0: Dim.DYNAMIC},))
    with pytest.raises(lowering.ArgumentError, match="!= 1"):
        program.specialize([(2,)])


def test_a_branch_on_several_sizes_is_guarded():
    def model(x):
        return x * (3 if x.numel() == 2 else 2)

    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    fast = lowering.compile(model, (rand(3, 4),), dynamic_shapes=shapes)
    for x in (rand(1, 1), rand(1, 3), rand(2, 2)):
        torch.testing.assert_close(fast(x), x * 2)
    with pytest.raises(lowering.ArgumentError, match="!= 2"):
        fast(rand(2, 1))


def test_a_branch_for_size_one_that_the_trial_lets_pass_is_named():
    def model(x):
        return x.clamp(max=100) if x.shape[0] == 1 else x * 1

    line = model.__code__.co_firstlineno + 1
    with pytest.warns(UserWarning, match=f"test_size_one.py:{line} takes another branch at size 1"):
        lowering.export(model, (rand(3),), dynamic_shapes=({0: Dim.DYNAMIC},))
    assert not lowering.export(model, (rand(3),), dynamic_shapes=({0: Dim("n", min=2)},))._notes


@pytest.mark.filterwarnings("ignore:.*takes another branch")
@pytest.mark.parametrize("prompt_resumes", [False, True])
def test_a_branch_for_one_token_is_tried_with_state_that_is_not_zero(prompt_resumes):
    def total(m, x):
        start = m.sum if x.shape[0] == 1 or prompt_resumes else torch.zeros(3)
        return m.sum.copy_(start + x.sum(0)) * 2

    model = Layers(total)
    model.register_buffer("sum", torch.zeros(3))
    fast = lowering.compile(model, (torch.zeros(4, 3),), dynamic_shapes=({0: Dim.DYNAMIC},))
    prompt, token = rand(4, 3), rand(1, 3)
    torch.testing.assert_close(fast(prompt), model(prompt))
    if prompt_resumes:
        torch.testing.assert_close(fast(token), model(token))
    else:
        with pytest.raises(lowering.ArgumentError, match="at least 2"):
            fast(token)


def test_size_one_is_refused_where_it_turns_a_written_copy_into_a_view():
    shapes = ({0: Dim.DYNAMIC},)
    fast = lowering.compile(lambda x: x.T.flatten().mul_(2), (rand(3, 4),), dynamic_shapes=shapes)
    with pytest.raises(lowering.ArgumentError, match="at least 2"):
        fast(rand(1, 4))


def test_size_one_works_where_pytorch_asked_only_to_order_strides():
    def model(x):
        return lowering.loop_for(x.shape[0] - 1, lambda i: x[i, :, :, None] * 2, (), 2) + 1

    fast = lowering.compile(model, (rand(4, 2, 3),), dynamic_shapes=({0: Dim.DYNAMIC},))
    for x in (rand(1, 2, 3), rand(2, 2, 3), rand(5, 2, 3)):
        torch.testing.assert_close(fast(x), model(x))


def test_size_one_works_where_a_product_ties_the_sizes():
    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},) * 2
    example = rand(4, 6), rand(3, 8)
    fast = lowering.compile(lambda x, y: x.reshape_as(y), example, dynamic_shapes=shapes)
    for x, y in ((rand(2, 3), rand(6, 1)), (rand(1, 4), rand(2, 2))):
        torch.testing.assert_close(fast(x, y), x.reshape_as(y))


def test_size_one_works_for_a_mask_that_eager_skips_in_the_example():
    def model(x, mask):  # As transformers does with an attention mask.
        if not torch.compiler.is_exporting() and mask.all():
            return x * 1
        return x * mask[torch.arange(x.shape[0])]

    shapes = ({0: Dim.DYNAMIC},) * 2
    fast = lowering.compile(
        model, (rand(3), torch.ones(3, dtype=torch.bool)), dynamic_shapes=shapes
    )
    assert fast(tensor([7.0]), tensor([True])).tolist() == [7]
    assert fast(tensor([7.0]), tensor([False])).tolist() == [0]
    with pytest.raises(lowering.CheckError, match="out of bounds"):
        fast(rand(2), tensor([False]))
