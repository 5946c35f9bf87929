"""Finding the backend, its options, and changing shapes and numbers."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import lowering


def halve(x):
    return F.interpolate(x, scale_factor=0.5, mode="bilinear")


@pytest.mark.one_in(2)
def test_needs_no_import():
    script = (
        "import sys, torch\n"
        "fast = torch.compile(lambda x: x.relu() + 1, backend='lowering')\n"
        "assert fast(torch.tensor([-1.0, 2.0])).tolist() == [1, 3]\n"
        "assert 'lowering.codegen.handover' in sys.modules\n"
    )
    subprocess.run([sys.executable, "-W", "error:lowering", "-c", script], check=True)


def test_resize_reaches_its_kernel_at_every_size(spy):
    fast = torch.compile(halve, backend="lowering")
    for shape in [(9, 8), (12, 15), (20, 7), (33, 18)]:
        x = torch.randn(1, 3, *shape)
        assert_close(fast(x), halve(x))
    names = [[composite.name for composite in program.composites] for program in spy.programs]
    assert names == [["aten.upsample_bilinear2d.vec"]] * 2  # A static one, then a dynamic one.
    assert len(spy.runs) == 4
    assert "resize" in spy.kernels


def test_options(spy):
    x = torch.randn(1, 3, 8, 8)
    fast = torch.compile(halve, backend="lowering", options={"preserve": [], "threads": 3})
    assert_close(fast(x), halve(x))
    assert not spy.programs[0].composites
    assert spy.runs[0]._library.threads == 3


def test_preserve_warns_of_what_it_cannot_do(spy):
    options = {"preserve": ["aten.gelu", torch.nn.Linear]}
    with pytest.warns(UserWarning) as caught:
        torch.compile(halve, backend="lowering", options=options)(torch.randn(1, 3, 8, 8))
    module, kernel = (str(w.message) for w in caught if "preserve" in str(w.message))
    assert "class Linear has no effect" in module
    assert "leaves out aten.upsample_bilinear2d.vec" in kernel


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"perserve": []}}, "no option 'perserve'; its options are 'preserve', "),
        ({"options": {"threads": 0}}, "threads: expected None or an integer"),
        ({"options": {"preserve": ["aten.geluu"]}}, "nearest names are aten.gelu"),
        ({"options": {"preserve": iter(["aten.gelu"])}}, "expected a list"),
        ({"mode": "max-autotun"}, "no mode 'max-autotun'"),
    ],
)
def test_bad_options(settings, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(halve, backend="lowering", **settings)(torch.randn(1, 3, 8, 8))


def test_sizes_and_numbers_pass_in_and_out(spy):
    def function(x, n, k):
        y = (x * k + n).view(x.size()[:1] + torch.Size([-1])) / (k + 1)
        return y[:, 1:].sum(1), y.shape, y.shape[1] * 2 + n

    fast = torch.compile(function, backend="lowering", dynamic=True)
    for size, n, k in [(4, 5, 0.5), (6, 7, 0.25), (9, 1000, -3.0), (5, 2, 1.5)]:
        x = torch.randn(size + 1, size, 3)
        assert_close(fast(x, n, k), function(x, n, k))
    assert (len(spy.programs), len(spy.runs)) == (1, 4)
    for size, n in [(4, -6), (4, 2**40)]:
        x = torch.randn(size, 4, 3)
        assert_close(fast(x, n, 0.5), function(x, n, 0.5))
    assert len(spy.runs) == 6


def test_a_number_that_keeps_changing(spy):
    fast = torch.compile(lambda x, k: x.clamp(min=k), backend="lowering", dynamic=True)
    x = torch.randn(6)
    for k in (0.1, 0.2, 0.3, 0.1):
        assert_close(fast(x, k), x.clamp(min=k))
    assert len(spy.runs) == 4


def test_graph_breaks(spy):
    def function(x):
        y = x.sin() * 2
        return y.cos() if y.sum().item() > 0 else y.exp()

    fast = torch.compile(function, backend="lowering")
    for x in (torch.ones(4), -torch.ones(4)):
        assert_close(fast(x), function(x))
    assert len(spy.runs) >= 4


def test_a_failed_check_raises_what_eager_does(spy):
    fast = torch.compile(lambda table, i: F.embedding(i, table) + 1, backend="lowering")
    table = torch.randn(4, 3)
    for _ in range(2):
        with pytest.raises(IndexError):
            fast(table, torch.tensor([0, 4]))
        assert_close(fast(table, torch.tensor([0, 3])), table[[0, 3]] + 1)
    assert (len(spy.programs), len(spy.runs)) == (1, 2)


def test_a_mode_is_accepted():
    x = torch.randn(1, 3, 8, 8)
    assert_close(torch.compile(halve, backend="lowering", mode="reduce-overhead")(x), halve(x))


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_what_is_preserved_recognised_or_marked_stays_whole(spy, needs_gradient):
    @lowering.composite("acme.gate")
    def gate(x, by):
        return x * x.sigmoid() * by

    def function(x):
        by_hand = x.detach() * (x.detach().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        return gate(F.layer_norm(x, [8]), 2.0) + by_hand

    x = torch.randn(3, 8, requires_grad=needs_gradient)
    result = torch.compile(function, backend="lowering")(x)
    assert_close(result, function(x))
    names = {each.name for each in spy.programs[0].composites}
    assert names == {"aten.layer_norm.default", "aten.rms_norm.default", "acme.gate"}
    if needs_gradient:
        assert_close(*(torch.autograd.grad(y.sum(), x) for y in (result, function(x))))
        assert [each.name for each in spy.programs[1].composites] == [
            "aten.layer_norm.default.grad"
        ]


def test_a_mark_leaves_other_backends_alone():
    graphs, marked = [], lowering.composite("acme.twice")(lambda x: x * 2)
    torch.compile(marked, backend=lambda graph, _: graphs.append(graph) or graph)(torch.ones(2))
    assert "region" not in graphs[0].code


@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(spy, autocast):
    model = torch.nn.Sequential(torch.nn.Linear(32, 16), torch.nn.LayerNorm(16), torch.nn.GELU())
    x = torch.randn(8, 32)
    exact = model(x), *torch.autograd.grad(model(x).sum(), model.parameters())
    if not autocast:
        model, x = model.bfloat16(), x.bfloat16()

    def run(call):
        with torch.autocast("cpu", enabled=autocast):
            y = call(x)
        return y, *torch.autograd.grad(y.sum(), model.parameters())

    for ours, theirs, true in zip(
        run(torch.compile(model, backend="lowering")), run(model), exact, strict=True
    ):
        assert ours.dtype == theirs.dtype
        assert (ours - true).norm() <= 1.5 * (theirs - true).norm()
    assert len(spy.runs) == 2


TRIPLE = """
#include <lowering_kernel.h>

LOWERING_KERNEL(triple, call) {
  const float *x = call->operands[0].data;
  float *y = call->results[0].data;
  for (int64_t i = 0; i < lowering_count(&call->results[0]); ++i)
    y[i] = 3 * x[i];
  return LOWERING_OK;
}
"""


def test_the_target_serves_a_mark_with_its_c_kernel(tmp_path):
    # The body differs from the kernel, so the result shows which of them ran.
    @lowering.composite("acme.scale")
    def scale(x):
        return 2 * x

    (source := tmp_path / "triple.c").write_text(TRIPLE)
    target = lowering.CpuBackend([lowering.CKernel("acme.scale", source=source, symbol="triple")])
    fast = torch.compile(lambda x: scale(x) + 1, backend="lowering", options={"target": target})
    x = torch.arange(4.0)
    assert torch.equal(fast(x), 3 * x + 1)
