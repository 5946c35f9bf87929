"""Some of the CPU's tests, through the simulator. `pytest --target cuda-sim` runs any others."""

import flow_cases
import op_cases
import pytest
import torch
from codegen.results import test_cases, test_kernels, test_resize
from importer.flow import test_flow_cases
from loops import test_compiled
from operators import test_slice

import lowering
from lowering.backends import registry

pytestmark = [pytest.mark.outside, pytest.mark.one_in(4)]


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    monkeypatch.setitem(registry._BUILT_IN, "cpu", registry._BUILT_IN["cuda-sim"])
    torch.manual_seed(0)


test_loop = test_compiled.test_case
test_failing_loops = test_compiled.test_failures_leave_the_model_working
test_dynamic_matmul = test_kernels.test_a_matmul_whose_every_size_is_dynamic
test_convolutions = test_kernels.test_convolutions
test_attention = test_kernels.test_attention
test_dynamic_attention = test_kernels.test_attention_of_dynamic_lengths
test_rows = test_kernels.test_rows_keep_nan_and_infinity
test_half_precision = test_cases.test_half_precision_converts_as_eager_does
test_resizing_a_nan = test_resize.test_a_nan_spreads_as_far_as_in_eager
test_resizing_volumes = test_resize.test_volumes_in_both_memory_formats


def test_these_do_run_in_the_simulator():
    assert lowering.compile(torch.sin, (torch.ones(2),))._library.is_simulated


@pytest.mark.one_in(24)
@pytest.mark.parametrize("name", op_cases.CASES)
def test_op(name):
    test_cases.test_case_matches_eager(name)


@pytest.mark.one_in(14)
@pytest.mark.parametrize("name", flow_cases.CASES)
def test_control_flow(name):
    test_flow_cases.test_compiled_case_matches_eager(name)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_every_mode_of_resizing(dtype):
    x = test_resize.image((2, 3, 9, 14), dtype)
    hows = [how | {"scale_factor": (1.9, 0.6)} for how in test_resize.variants(2, dtype)]
    test_resize.check(x, hows, with_body=False)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_operators(dtype):
    test_slice.test_operators_that_the_manual_lists_pass(dtype)
