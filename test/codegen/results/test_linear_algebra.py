"""What OpInfo's small, well-conditioned samples leave out of `torch.linalg`."""

import re

import pytest
import torch
from operators.invariants import INVARIANTS
from torch import linalg
from torch.export import Dim
from torch.testing import assert_close

import lowering

AUTO = Dim.DYNAMIC


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def matrices(*shape):
    return torch.randn(shape, dtype=torch.float64)


def with_rank(rank, rows, columns):
    return matrices(2, rows, rank) @ matrices(2, rank, columns)


@pytest.mark.one_in(2)
def test_solvers_with_a_dynamic_batch_and_size():
    def model(a, b):
        square = a @ a.mT + torch.eye(a.shape[1])
        factors, pivots = linalg.ldl_factor(a + a.mT)
        solutions = linalg.solve(a, b), linalg.inv(a), linalg.ldl_solve(factors, pivots, b)
        return solutions, linalg.cholesky(square), [*linalg.slogdet(a), *linalg.qr(b)], pivots

    first, *others = [(matrices(k, n, n), matrices(k, n, 2)) for k, n in [(3, 5), (2, 37), (4, 3)]]
    size = Dim("size", min=3)
    shapes = [{0: AUTO, 1: size, 2: size}, {0: AUTO, 1: size}]
    fast = lowering.compile(model, first, dynamic_shapes=shapes)
    for args in (first, *others):
        assert_close(fast(*args), model(*args))


def test_eigenvectors_of_repeated_and_extreme_values():
    a, low = matrices(2, 33, 33), matrices(2, 33, 2)
    fast = lowering.compile(linalg.eigh, (a,))
    for x in (a, low @ low.mT, low @ low.mT + torch.eye(33), a * 0, torch.ones_like(a)):
        for scale in (1, 1e200, 1e-200):
            values, vectors = fast(x * scale)
            actual = INVARIANTS["linalg.eigh"]((values / scale, vectors), x)
            assert_close(actual, INVARIANTS["linalg.eigh"](linalg.eigh(x), x))


def test_singular_vectors_of_any_shape_and_rank():
    def model(a):
        return linalg.svd(a), linalg.pinv(a), linalg.matrix_rank(a)

    fast = lowering.compile(model, (matrices(2, 4, 6),), dynamic_shapes=[{1: AUTO, 2: AUTO}])
    for sizes in [(4, 4, 6), (0, 3, 5), (2, 9, 20), (24, 25, 25)]:
        a = with_rank(*sizes)
        (found, *actual), (exact, *expected) = fast(a), model(a)
        assert_close(actual, expected)
        assert_close(INVARIANTS["linalg.svd"](found, a), INVARIANTS["linalg.svd"](exact, a))


def test_the_exponential_scales_each_matrix_of_a_batch():
    a = matrices(4, 6, 6) * torch.tensor([0, 1e-3, 1, 30]).view(4, 1, 1)
    assert_close(lowering.compile(linalg.matrix_exp, (a,))(a), linalg.matrix_exp(a))


@pytest.mark.parametrize(
    ("function", "value", "fault"),
    [
        (linalg.cholesky, -1, "not positive-definite"),
        (linalg.inv, 0, "singular"),
        (linalg.svdvals, torch.nan, "finite"),
    ],
)
def test_one_bad_matrix_raises_as_in_eager(function, value, fault):
    a = torch.eye(3).repeat(2, 1, 1)
    fast = lowering.compile(lambda a: function(a), (a,))
    a[1, 2, 2] = value
    with pytest.raises(linalg.LinAlgError):
        function(a)
    with pytest.raises(lowering.CheckError, match=f"{re.escape(__file__)}.*{fault}"):
        fast(a)


def test_the_ex_forms_report_and_do_not_raise():
    def model(a):
        infos = [f(a).info for f in (linalg.cholesky_ex, linalg.inv_ex, linalg.lu_factor_ex)]
        return infos, linalg.det(a), [*linalg.slogdet(a)]

    a = torch.stack([torch.eye(3), torch.ones(3, 3), torch.zeros(3, 3), -torch.eye(3)])
    assert_close(lowering.compile(model, (a,))(a), model(a))


def test_the_program_does_not_grow_with_the_matrix():
    def model(a):
        return linalg.inv(a), linalg.svd(a)

    small, large = (str(lowering.export(model, (torch.eye(n),))) for n in (5, 500))
    assert len(large.splitlines()) < 1.1 * len(small.splitlines())


def test_general_eigenvalues_are_refused():
    with pytest.raises(lowering.UnsupportedError, match=r"linalg_eigvals.*use torch\.linalg\.eigh"):
        lowering.export(linalg.eigvals, (torch.eye(3),))


def test_the_exponential_in_half_precision_is_refused():
    with pytest.raises(lowering.UnsupportedError, match=r"matrix_exp.*half precision"):
        lowering.export(linalg.matrix_exp, (torch.eye(3, dtype=torch.bfloat16),))
