"""An index that eager rejects raises an exception, and one that it takes gives its result."""

import pytest
import torch
import torch.nn.functional as F
from op_cases import ramp

import lowering

# Each takes a 4 x 4 tensor and two indices.
USES = {
    "index": lambda x, i: x[:, i],
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(0, i[None]),
    "take": lambda x, i: x[0].take(i),
    "take_along_dim": lambda x, i: x.take_along_dim(i[None], 1),
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "one_hot": lambda x, i: F.one_hot(i, 4),
    "index_put": lambda x, i: x.index_put([i], x[0, 1]),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "index_fill": lambda x, i: x.index_fill(0, i, -1),
    "index_reduce": lambda x, i: x.index_reduce(0, i, x[:2], "amax"),
    "put": lambda x, i: x[0].put(i, x[1, :2]),
    "scatter": lambda x, i: x.scatter(1, i[None], -1),
    "scatter_add": lambda x, i: x.scatter_add(1, i[None], x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i[None], x, "prod"),
    "max_unpool": lambda x, i: F.max_unpool1d(x[:1, :2], i[None], 2),
    "sorter": lambda x, i: torch.searchsorted(x[0], x[0], sorter=torch.cat([i.new_zeros(2), i])),
}
EXTREMES = (-(2**63), -5, -4, -1, 3, 4, 2**32 + 1, 2**63 - 1)


@pytest.fixture(scope="module")
def every_use():
    """One compilation, in which each use has indices of its own."""

    def model(x, indices):
        return {name: use(x, indices[name]) for name, use in USES.items()}

    return lowering.compile(model, (ramp(4, 4), {name: torch.tensor([0, 1]) for name in USES}))


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", USES)
def test_indices_are_rejected_where_eager_rejects_them(every_use, name):
    x, indices = ramp(4, 4), {name: torch.tensor([0, 1]) for name in USES}
    for extreme in EXTREMES:
        indices[name] = torch.tensor([1, extreme])
        try:
            expected = USES[name](x, indices[name])
        except (IndexError, RuntimeError):
            with pytest.raises(lowering.CheckError, match=r"test_bounds\.py:\d+"):
                every_use(x, indices)
        else:
            torch.testing.assert_close(every_use(x, indices)[name], expected)


def test_a_mask_must_select_as_many_elements_as_it_is_given():
    def model(x, assigned, scattered):
        return x.index_put([assigned], x[:2]), x.masked_scatter(scattered, x[:2])

    x, two, three = ramp(4), ramp(4) > 1, ramp(4) > 0
    fast = lowering.compile(model, (x, two, two.clone()))
    with pytest.raises(lowering.CheckError, match="shape mismatch"):
        fast(x, three, two)
    with pytest.raises(lowering.CheckError, match="more elements than the source"):
        fast(x, two, three)


@pytest.mark.parametrize(
    "use",
    [
        lambda y: y.topk(2),
        lambda y: F.pad(y[None], (1, 1), "replicate"),
        lambda y: F.interpolate(y[None, None], 3),
    ],
)
def test_too_few_elements_at_run_time_raise_an_exception(use):
    def model(x):
        y = x[x > 0]
        return use(y)

    fast = lowering.compile(model, (ramp(5),))
    torch.testing.assert_close(fast(ramp(5)), model(ramp(5)))
    with pytest.raises(lowering.CheckError, match=r"test_bounds\.py:\d+"):
        fast(-ramp(5))


def test_offsets_of_bags_are_checked():
    args = torch.tensor([0, 1, 2]), ramp(4, 4)
    fast = lowering.compile(F.embedding_bag, (*args, torch.tensor([0, 2])))
    for offsets in ([1, 2], [0, 4], [0, -1]):
        with pytest.raises(lowering.CheckError, match="offset"):
            fast(*args, torch.tensor(offsets))
