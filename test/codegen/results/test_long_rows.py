"""Sorts, selections, reductions and scatters, at the sizes where their methods change."""

import pytest
import torch
import torch.nn.functional as F
from codegen.results.comparing import assert_near
from torch.export import Dim

import lowering

pytestmark = pytest.mark.usefixtures("guarded")

LENGTHS = [60, 128, 129, 368, 369, 5001]


def rows(length, dtype):
    """Random, with many ties, rising, falling, and of the type's extremes."""
    if dtype.is_floating_point:
        limits = [torch.nan, -torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 1e-40]
    else:
        limits = [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
    extremes = torch.tensor(limits, dtype=dtype)[torch.randint(len(limits), (length,))]
    steps = torch.arange(length)
    plain = [torch.randn(length) * 1e6, torch.randint(-2, 3, (length,)), steps, -steps, steps * 0]
    return torch.stack([*(row.to(dtype) for row in plain), extremes])


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def ranks(x):
    return x.sort(stable=True), x.topk(50), x.T.topk(1, 0, False), x.kthvalue(40), x.median(1)


def ranks_by_stable_sorts(x):
    """Eager's selections leave the order of ties open."""
    up, down = x.sort(stable=True), x.sort(stable=True, descending=True)
    middle = torch.where(x.isnan().any(1), (~x.isnan()).sum(1), (x.shape[1] - 1) // 2)
    return (
        up,
        [part[:, :50] for part in down],
        [part[:, :1].T for part in up],
        [part[:, 39] for part in up],
        [part.gather(1, middle[:, None])[:, 0] for part in up],
    )


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    ("dtype", "is_dynamic"), [(torch.float32, True), (torch.int64, True), (torch.float64, False)]
)
def test_ranks_are_those_of_a_stable_sort(dtype, is_dynamic):
    sizes = ({1: Dim("length", min=50)},) if is_dynamic else None
    fast = lowering.compile(ranks, (rows(LENGTHS[-1], dtype),), dynamic_shapes=sizes)
    assert not [kernel for kernel in fast.kernels if "argsort" in kernel.name]
    for length in LENGTHS if is_dynamic else LENGTHS[-1:]:
        x = rows(length, dtype)
        for got, want in zip(fast(x), ranks_by_stable_sorts(x), strict=True):
            assert_equal(list(got), list(want))


def totals(x):
    return x.sum(), x.sum(0), x.sum(1), (x * x).mean(), x.flatten() @ x.flatten(), x.cumsum(1)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_totals_do_not_depend_on_the_threads(is_dynamic):
    x = torch.rand(301, 517)
    sizes = ({0: Dim.AUTO, 1: Dim.AUTO},) if is_dynamic else None
    program = lowering.export(totals, (x,), dynamic_shapes=sizes)
    one, three = (lowering.compile(program, threads=count) for count in (1, 3))
    assert sum(kernel.name.startswith("scan") for kernel in one.kernels) == 1
    for given in [x, x[:3, :5], x[:17, :65], torch.rand(2, 70_001)] if is_dynamic else [x]:
        assert_near(one(given), [total.float() for total in totals(given.double())], 1e-6)
        assert_equal(three(given), one(given))


def test_extremes_keep_nan_and_the_sign_of_zero():
    def extremes(x):
        return x.amax(1), x.amin(1), x[:4].amax(), x[2:4].amin()

    x = torch.full((6, 40_001), -0.0)
    x[0], x[1, 77], x[2, 9], x[3, 40_000] = -torch.inf, 0.0, torch.inf, -1e-42
    x[4, 5000], x[5, 40_000] = torch.nan, -torch.nan
    largest, *others = lowering.compile(extremes, (x,))(x)
    assert_equal([largest, *others], list(extremes(x)))
    assert largest[:4].signbit().tolist() == [True, False, False, True]


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_tasks_share_the_windows_of_scatters(is_dynamic):
    def scatters(x, index, offsets):
        expanded = index[:, :1].expand_as(x)
        bags = F.embedding_bag(index.flatten(), x, offsets, mode="sum")
        return (
            x.scatter_add(1, index, x),
            x.scatter(0, index, x),
            x.scatter_add(0, expanded, x),
            x.gather(0, expanded),
            bags,
            index.nonzero(),
        )

    x, index = torch.randint(9, (300, 70)).float(), torch.randint(70, (300, 70))
    offsets = torch.tensor([0, 0, 1, 127, 128, 129, 129, 9000, 20_999])
    free = {0: Dim("rows", min=70), 1: Dim("columns", min=70)}
    sizes = (free, free, None) if is_dynamic else None
    fast = lowering.compile(scatters, (x, index, offsets), dynamic_shapes=sizes, threads=3)
    assert_equal(fast(x, index, offsets), scatters(x, index, offsets))
