"""Loops, branches and sizes from data are compiled whole. A fallback would fail these tests."""

import importlib

import pytest
import torch
from loop_cases import CASES, inputs, prefixes
from torch._higher_order_ops import scan
from torch.testing import assert_close

import lowering


def compiled(model, **options):
    return torch.compile(model, backend="lowering", **{"fullgraph": True, **options})


@pytest.mark.one_in(len(CASES))
@pytest.mark.parametrize("name", CASES)
def test_case(spy, name):
    case = CASES[name]
    fast = compiled(case.model, dynamic=True)
    with torch.no_grad():
        for args in case.runs:
            assert_close(fast(*args), case.model(*args), check_stride=bool(args[0] > 1))
    assert len(spy.runs) >= len(case.runs)
    assert any("lowering.loop_for" in str(program) for program in spy.programs)


def test_one_compile_serves_every_count_without_fullgraph_too(spy):
    fast = compiled(prefixes, fullgraph=False)
    for count in (4, 0, 1, 20):
        assert_close(fast(*inputs(count, 10)), prefixes(*inputs(count, 10)))
    assert (len(spy.programs), len(spy.runs)) == (1, 4)
    with pytest.raises(lowering.CheckError, match="negative"):
        fast(*inputs(-1, 10))


def test_weights_in_a_body_get_gradients():
    model, args = CASES["layers"].model, inputs(3, 5)
    weights = list(model.parameters())
    with pytest.warns(UserWarning, match="loop_for at .* no compiled backward"):
        results = compiled(model, dynamic=True)(*args), model(*args)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.square().sum(), weights) for result in results))


def test_pytorchs_control_flow_and_masks(spy):
    def function(n, x):
        _, x = torch.while_loop(lambda i, x: i < n, lambda i, x: (i + 1, x * 2), (n * 0, x))
        x = torch.cond(n > 1, torch.sin, torch.cos, (x,))
        return x[x > 0][:, None, None].exp() * torch.ones(3, 2)

    fast = compiled(function)
    for count in (3, 0):
        assert_close(fast(*inputs(count, 7)), function(*inputs(count, 7)))
    assert (len(spy.programs), len(spy.runs)) == (1, 2)


def test_scan_keeps_its_gradient():
    def function(x):
        return scan(lambda total, row: (total + row, total * row), x.new_zeros(()), x)[1]

    x = torch.arange(4.0, requires_grad=True)
    with pytest.warns(UserWarning, match="scan at .* no compiled backward"):
        compiled(function)(x).sum().backward()
    assert x.grad.tolist() == [6, 5, 4, 3]


def test_compiling_leaves_dynamos_guards_valid_with_transformers_imported(spy):
    importlib.import_module("transformers.cache_utils")

    def function(n, x):
        return torch.while_loop(lambda i, x: i < n, lambda i, x: (i + 1, x * 2), (n * 0, x))[1]

    fast = compiled(function)
    for count in (3, 0, 2):
        n, x = inputs(count, 7)
        assert_close(fast(n, x), x * 2**count)
    assert (len(spy.programs), len(spy.runs)) == (1, 3)
