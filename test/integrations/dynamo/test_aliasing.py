"""Results have eager's strides, and share memory where eager's do."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close


def transposed(x):
    return x.transpose(1, 3) * 2, x.permute(2, 0, 3, 1).exp()


def channels_last(x):
    y = F.conv2d(x.contiguous(memory_format=torch.channels_last), x[:, :, :3, :3].contiguous())
    return y, F.interpolate(y, scale_factor=2.0), F.max_pool2d(y, 2)


def attention(x):
    heads = x.transpose(1, 2)
    return (F.scaled_dot_product_attention(heads, heads, heads),)


def views(x):
    y = x + 1
    return x[1], x.flatten(), y, y[:, 1:, ::2], y.mT, y.contiguous(), *y.chunk(2), y.clone()


def expanded(x):
    return x.sum(0).expand(3, -1, -1, -1), x.amax(1)[1:]


def written_through_a_view(x):
    y = x * 2
    row = y[0]
    y[1] = 7
    row.relu_()
    y += 1
    return row, y


def reshaped_in_place(x):
    y = x * 2
    before = y + 1
    y.transpose_(0, 3).unsqueeze_(0)
    return before, y, y + 1


def reads_memory(x):
    return ((x.transpose(0, 1) + 1).as_strided((4, 5), (7, 2), 3) * 2,)


def equal_values(x):
    return x + 1, x + 1, x.clone(), x * 1


def grown(x):
    y = x.new_empty(0)
    torch.add(x.sin(), 1, out=y)
    return y, torch.mul(y, 2, out=torch.empty_like(x))


def idle_dropout(x):
    y = x + 1
    return y, F.dropout(y, training=False), F.dropout(y, 0.0), F.dropout(x, 0.5, False)


def sharing(tensors):
    memory = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [(memory.index(at), t.storage_offset()) for at, t in zip(memory, tensors, strict=True)]


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("function", "dynamic"),
    [
        (transposed, True),
        (channels_last, False),
        (attention, False),
        (views, True),
        (expanded, False),
        (written_through_a_view, False),
        (reshaped_in_place, True),
        (reads_memory, False),
        (equal_values, False),
        (grown, False),
        (idle_dropout, False),
    ],
)
def test_results(spy, function, dynamic):
    fast = torch.compile(function, backend="lowering", dynamic=dynamic)
    for shape in [(2, 3, 6, 8), (4, 5, 7, 9)][: 1 + dynamic]:
        x = torch.randn(shape)
        got, wanted = fast(x), function(x)
        assert_close(got, wanted, check_stride=True, atol=1e-4, rtol=1e-4)
        assert sharing([x, *got]) == sharing([x, *wanted])
    assert spy.runs


def test_view_after_a_graph_break(spy):
    def function(x):
        y = x.t() * 2
        first = y[0]
        torch._dynamo.graph_break()
        y.t().view(-1)[0] = 100
        return first + 1

    x = torch.randn(3, 4)
    with pytest.warns(UserWarning, match="writes to inputs that overlap"):
        assert_close(torch.compile(function, backend="lowering")(x), function(x))
    assert len(spy.runs) == 1


def test_strides_that_fake_tensors_get_wrong(spy):
    def function(x):
        y = F.batch_norm(x.t(), torch.zeros(3), torch.ones(3)).relu()
        torch._dynamo.graph_break()
        return y.view(-1)

    x = torch.randn(3, 4)
    assert_close(torch.compile(function, backend="lowering")(x), function(x))
    assert spy.runs


def test_inputs_that_overlap(spy):
    def function(a, b):
        before = b * 2
        a.add_(1)
        return before + b

    fast = torch.compile(function, backend="lowering")
    x, y = torch.arange(6.0), torch.arange(6.0)
    assert_close(fast(x[:3], x[3:]), function(y[:3], y[3:]))
    with pytest.warns(UserWarning, match="writes to inputs that overlap"):
        assert_close(fast(x[:3], x[2:5]), function(y[:3], y[2:5]))
    assert_close(x, y)
    assert len(spy.runs) == 1


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_writes_to_inputs_are_compiled(spy, order):
    def function(cache, total, rows, x):
        before = cache.sum()
        cache.index_copy_(0, rows, x)
        total += before
        return cache[1], cache * total

    def arguments():
        return torch.arange(16.0).view(4, 4).permute(order), torch.ones(()), torch.tensor([1, 3])

    ours, theirs, x = arguments(), arguments(), torch.randn(2, 4)
    fast = torch.compile(function, backend="lowering")
    for _ in range(2):
        got, wanted = fast(*ours, x), function(*theirs, x)
        assert_close((got, ours), (wanted, theirs), check_stride=True)
        assert sharing([ours[0], *got]) == sharing([theirs[0], *wanted])
    assert ours[0]._version > 0
    assert (len(spy.programs), len(spy.runs)) == (1, 2)
    assert len(spy.programs[0].signature.written) == 2
