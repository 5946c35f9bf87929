"""Kernels at a dynamic size of 0. They are called directly, whatever range was traced."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.testing import assert_close

import lowering

SHAPES = ({0: Dim.DYNAMIC}, None)


@pytest.fixture(params=["cpu", "cuda-sim"])
def checked_target(request):
    """On each, an access out of bounds is a fault."""
    if request.param == "cpu":
        request.getfixturevalue("guarded")
    return request.param


def sums(rows, queries):
    keys = rows[None, None]
    attended = F.scaled_dot_product_attention(queries[None, None], keys, keys)
    return [rows.sum(), rows.prod(0), rows.mean(0), rows.T @ rows + 1, attended]


def movements(rows, _):
    return [rows.T.softmax(1), rows.cumsum(0), rows.sort(0).values, F.pad(rows, (0, 0, 1, 1))]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("function", [sums, movements])
def test_no_rows(function, checked_target):
    rows, queries = torch.randn(2, 9, 8)
    fast = lowering.compile(function, (rows, queries), dynamic_shapes=SHAPES, target=checked_target)
    for args in ([rows, queries], [rows[:0], queries]):
        assert_close(fast._call_main(args), function(*args), equal_nan=True)


def test_a_lookup_in_an_empty_table_reads_nothing():
    """A GPU runs the lookup before it knows that the check has failed."""

    def look_up(table, ids):
        return F.embedding(ids, table)

    table, ids = torch.randn(3, 8), torch.tensor([0, 2])
    fast = lowering.compile(look_up, (table, ids), dynamic_shapes=SHAPES, target="cuda-sim")
    assert_close(fast(table, ids), look_up(table, ids))
    with pytest.raises(lowering.CheckError, match="index"):
        fast._call_main([table[:0], ids])
