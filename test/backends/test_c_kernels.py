import subprocess

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering import CKernel, CpuBackend
from lowering.codegen.toolchain import runtime_folder
from lowering.execution import profiling

pytestmark = pytest.mark.usefixtures("guarded")

SOURCE = r"""
#include <lowering_kernel.h>
#include <string.h>

/* Not what the body does, so that a test can tell which one ran. */
LOWERING_KERNEL(add_ten, call) {
  const float *x = call->operands[0].data;
  for (int64_t i = 0; i < lowering_count(call->results); ++i)
    ((float *)call->results[0].data)[i] = x[i] + 10;
  return LOWERING_OK;
}

LOWERING_KERNEL(describe, call) {
  const LoweringTensor *x = call->operands, *a = call->attributes;
  double seen[] = {x->type == LOWERING_BF16, x->rank, x->sizes[1],
                   *(int64_t *)a[0].data, ((double *)a[1].data)[1], a[1].sizes[0],
                   !strcmp(a[2].data, "né"), a[3].type == LOWERING_ABSENT,
                   *(char *)a[4].data, call->result_count};
  memcpy(call->results[0].data, seen, sizeof seen);
  *(char *)call->results[1].data = 1;
  return LOWERING_OK;
}
"""
X = torch.randn(3, 5)


@lowering.composite("test.step")
def step(x):
    return x + 1


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "mes noyaux.c").write_text(SOURCE)
    return path


@pytest.fixture
def backend(source):
    return CpuBackend([CKernel("test.step", source=source, symbol="add_ten")])


def test_it_runs_on_views_weights_and_in_a_loop(backend):
    weight = torch.randn(5)

    def model(x, step=step):
        rows = lowering.loop_for(3, lambda i: step(x[i])[None], ())
        return step(x.T) * 2, step(weight) * x, rows, step(x[x > 0])

    program = lowering.export(model, (X,), dynamic_shapes=({1: Dim.AUTO},))
    assert_close(lowering.compile(program)(X), model(X))
    assert_close(lowering.compile(program, target=backend)(X), model(X, lambda x: x + 10))


def test_it_gets_types_sizes_and_attributes(source):
    @lowering.composite("test.describe")
    def describe(x, count, scales, text, flag):
        return x.new_zeros(10, dtype=torch.float64), x.sum() > 1e9

    names = ["count", "scales", "text", "absent", "flag"]
    kernel = CKernel("test.describe", source=source, symbol="describe", attributes=names)
    args = X.bfloat16(), 7, [0.5, 0.25], "né", True
    seen, flag = lowering.compile(describe, args, target=CpuBackend([kernel]))(*args)
    assert (seen.tolist(), flag) == ([1, 2, 5, 7, 0.25, 2, 1, 1, 1, 2], True)


def test_an_object_needs_no_compiler(source, monkeypatch):
    built = source.with_suffix(".o")
    subprocess.run(["cc", "-fPIC", "-I", runtime_folder(), "-c", source, "-o", built], check=True)
    monkeypatch.setenv("CC", "no-such-compiler")
    backend = CpuBackend([CKernel("test.step", source=built, symbol="add_ten")])
    assert_close(lowering.compile(step, (X,), target=backend)(X), X + 10)


def test_a_profile_has_the_generated_kernels(backend):
    fast = lowering.compile(lambda x: step(x).exp(), (X,), target=backend)
    profile = profiling.record(fast.runnable_main(), fast.artifact.manifest, [X])[1]
    assert [event.site.kernel for event in profile.events] == [x.name for x in fast.kernels]


@pytest.mark.parametrize(
    ("edit", "error", "words"),
    [
        (lambda text: text.replace("add_ten", "other"), lowering.ArgumentError, "define add_ten"),
        (lambda text: text + "oops(", lowering.ToolError, "does not compile"),
    ],
)
def test_a_faulty_source(source, backend, edit, error, words):
    source.write_text(edit(SOURCE))
    with pytest.raises(error, match=words):
        lowering.compile(step, (X,), target=backend)


def test_the_conformance_kit_finds_a_wrong_kernel_and_an_untried_one(backend):
    report = lowering.check_backend(backend, [lowering.export(step, (X,))])
    assert not report
    assert "test.step(float32[3, 5]) differs from its body" in str(report)
    assert "test.step is untried" in str(lowering.check_backend(backend))
