"""A part of what `python test/operators --dynamic` runs, and calls that pass a size as an int."""

import pytest
import torch
import torch.nn.functional as F
from operators import dynamic, resizing
from operators.results import PASS, REFUSED, WRONG
from operators.samples import Sample

# The tracing of each of these fixed a size, or its rule needed a check at size 0.
OPERATORS = """
    nn.functional.max_pool1d linalg.svdvals kron diagonal_scatter linalg.matrix_norm
    combinations diff fft.irfft geqrf gradient linalg.multi_dot native_batch_norm take_along_dim
    _chunk_cat nn.functional.adaptive_avg_pool1d nn.functional.adaptive_max_pool2d
    nn.functional.conv_transpose2d nn.functional.cross_entropy nn.functional.instance_norm
    nn.functional.interpolate.linear nn.functional.linear_cross_entropy nn.functional.pad.circular
    nn.functional.pdist nn.functional.unfold nn.functional.bilinear histogram linalg.inv_ex
    linalg.matrix_rank linalg.pinv logsumexp nn.functional.scaled_dot_product_attention std unique
""".split()  # noqa: SIM905

# Each takes a tensor of rank 3.
SIZES_AS_INTS = {
    "global pool": lambda x: F.avg_pool1d(x, x.shape[2]),
    "linspace": lambda x: torch.linspace(-1, x.shape[1], x.shape[2]),
    "correlation": lambda x: F.conv1d(x, x, padding=x.shape[2] - 1),
    "ceil mode": lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True, return_indices=True),
    "half a window": lambda x: F.avg_pool1d(x, x.shape[2] // 2 + 1, 2, ceil_mode=True),
    "maximum": lambda x: F.max_pool2d(x, x.shape[1:], return_indices=True),
    "power mean": lambda x: F.lp_pool1d(x, 2, x.shape[2], 1),
    "adaptive": lambda x: F.adaptive_max_pool1d(x, x.shape[1]),
    "area": lambda x: F.interpolate(x, size=x.shape[1] + 1, mode="area"),
    "grid": lambda x: F.affine_grid(torch.arange(6.0).view(1, 2, 3), (1, *x.shape), False),
    "logspace": lambda x: torch.logspace(0, 1, x.shape[2]),
    "frequencies": lambda x: torch.fft.fftfreq(x.shape[2], 0.5),
    "window": lambda x: torch.hamming_window(x.shape[2], periodic=False, alpha=0.6, beta=0.4),
    "one hot": lambda x: F.one_hot(x.argmax(2), x.shape[2]),
    "classes from data": lambda x: F.one_hot(x.argmax(2)),
    "histogram": lambda x: x.histc(x.shape[2], -1, 1),
    "triangle": lambda x: torch.triu_indices(x.shape[1], x.shape[2], 1),
    "diagonal": lambda x: x.diagonal(x.shape[2] - x.shape[1], 1, 2),
    "unfold": lambda x: x.unfold(2, x.shape[2] // 2 + 1, 1),
    "unravel": lambda x: torch.unravel_index(x.argmax(), x.shape),
    "vander": lambda x: torch.vander(x.sum((0, 1)).tanh()),
    "fill diagonal": lambda x: x.sum(0).fill_diagonal_(2),
}


def outcomes(function, *tensors):
    sample = Sample("example", 0, function, (tensors, {}))
    return dynamic.judge(sample, *resizing.other_calls(sample))


@pytest.mark.one_in(len(OPERATORS) // 3)
@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_serves_every_size_that_eager_does(name):
    (result,) = dynamic.run(name, ["float32"])
    assert (result.outcome, result.detail) == (PASS, "")


@pytest.mark.one_in(len(SIZES_AS_INTS) // 2)
@pytest.mark.parametrize("name", SIZES_AS_INTS)
def test_a_dynamic_size_may_be_passed_as_an_int(name):
    x = torch.randn(3, 4, 7, generator=torch.Generator().manual_seed(0))
    found = outcomes(SIZES_AS_INTS[name], x)
    # Eager's convolution of no channels has none, and is refused.
    failed = [text for outcome, text, _ in found if outcome != PASS]
    assert found and [text for text in failed if "number of channels" not in text] == []


def test_dimensions_change_together_where_eager_needs_that():
    sample = Sample(
        "example", 0, lambda a, b: (a @ b).view(-1, 5), ((torch.ones(3, 4), torch.ones(4, 5)), {})
    )
    valid, invalid = (
        {tuple(resizing.sizes_of(call).values()) for call in calls}
        for calls in resizing.other_calls(sample)
    )
    assert {(0, 4, 4, 5), (3, 1, 1, 5), (3, 25, 25, 5), (3, 4, 4, 10)} <= valid
    assert {(3, 5, 4, 5), (3, 4, 4, 6)} <= invalid


def test_a_size_that_only_tracing_fixes_counts_against_an_operator():
    found = outcomes(lambda x: x * int(x.shape[0]) + torch.compiler.is_exporting(), torch.ones(3))
    assert {outcome for outcome, _, _ in found} == {WRONG, REFUSED}
