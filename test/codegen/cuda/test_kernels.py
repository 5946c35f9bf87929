"""What the kernels are made of, and that they are right under any schedule."""

import random
import re

import pytest
import torch
import torch.nn.functional as F
from codegen.cuda import assembling
from codegen.results.comparing import assert_near
from machine.test_overrides import Mixed
from torch.export import Dim

import lowering
from lowering.codegen.steps import lower

# The dtype, whether TF32 is allowed, the instruction, and the share of error.
PRECISIONS = {
    "float32": (torch.float32, False, None, 1e-5),
    "tf32": (torch.float32, True, "m16n8k8.row.col.f32.tf32.tf32.f32", 2e-3),
    "float16": (torch.float16, False, "m16n8k16.row.col.f32.f16.f16.f32", 2e-3),
    "bfloat16": (torch.bfloat16, False, "m16n8k16.row.col.f32.bf16.bf16.f32", 2e-2),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def products(a, b, image, filters, heads):
    return [
        F.gelu(a @ b),
        a @ a.T,
        F.conv2d(image, filters, padding=1).relu(),
        F.scaled_dot_product_attention(heads, heads.flip(2), heads * 2, is_causal=True),
    ]


def operands(dtype, *shapes):
    return tuple(torch.randn(shape).to(dtype) for shape in shapes)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_large_products_are_tiled_and_do_not_spill(precision):
    dtype, allow_tf32, instruction, _ = PRECISIONS[precision]
    shapes = (2048, 768), (768, 3072), (8, 64, 56, 56), (128, 64, 3, 3), (4, 12, 512, 64)
    program = lowering.export(products, operands(dtype, *shapes))
    chip = assembling.CHIPS[list(PRECISIONS).index(precision) % 2]
    ptx = assembling.to_ptx(program, chip=chip, allow_tf32=allow_tf32)
    assert f".target {chip}" in ptx
    kernels = assembling.assemble(ptx, chip)
    # A second launch only adds up the splits.
    tiled = [kernel for kernel in kernels if kernel.is_product and not kernel.name.endswith("_1")]
    assert len(tiled) == 4
    for kernel in tiled:
        assert kernel.spilled_bytes == 0 and ".local" not in kernel.ptx
        assert re.search(r"ld\.global\.nc\.v[24]", kernel.ptx) and "bar.sync" in kernel.ptx
        assert {*re.findall(r"mma\.sync\.aligned\.(\S+)", kernel.ptx)} == {instruction} - {None}
        # Each value from shared memory serves several sums.
        reads = len(re.findall(r"ld\.shared|ldmatrix", kernel.ptx))
        assert instruction or kernel.ptx.count("fma.rn.f32") > 8 * reads > 0


def test_products_that_need_more_registers_do_not_spill():
    def model(a, b, image, filters, heads):
        wide = F.scaled_dot_product_attention(heads, heads, heads, heads[0, 0, :, :1] > 0)
        return F.gelu(a @ b), F.silu(F.conv2d(image, filters, filters[:, 0, 0, 0])), wide

    shapes = (4096, 99), (99, 4096), (1, 16, 112, 112), (96, 16, 1, 1), (8, 16, 512, 128)
    dynamic = {1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}, None, None, None
    program = lowering.export(model, operands(torch.float32, *shapes), dynamic_shapes=dynamic)
    kernels = assembling.assemble(assembling.to_ptx(program), "sm_80")
    assert sum(kernel.is_product for kernel in kernels) == 3
    assert assembling.spilling_products(kernels) == []


def test_maps_move_vectors_and_rows_are_reduced_by_shuffles():
    def model(x, image):
        rows = x.softmax(1), F.layer_norm(x, [768]), x.sum(1)
        return (x * 2).relu(), *rows, F.interpolate(image, scale_factor=2.0, mode="bilinear")

    program = lowering.export(model, operands(torch.float32, (1024, 768), (1, 64, 128, 128)))
    kernels = assembling.assemble(assembling.to_ptx(program), "sm_80")
    ptx = {kernel.name.split("_")[0]: kernel.ptx for kernel in kernels}
    for kind in ("map", "softmax", "normalize", "resize"):
        assert {*re.findall(r"st\.global\.(v4|\w+)", ptx[kind])} == {"v4"}
    for kind in ("map", "softmax", "normalize"):
        assert {*re.findall(r"ld\.global\.nc\.(v4|\w+)", ptx[kind])} == {"v4"}
    for kind in ("softmax", "normalize", "reduce"):
        assert "shfl.sync.bfly" in ptx[kind]


def draw_blocks(rng, kernel):
    is_attention = kernel.name.startswith("attention")
    down, across = rng.choice([1, 2, 4]), 1 if is_attention else rng.choice([1, 2])
    return {
        "rows": down * rng.choice([16, 32]),
        "columns": across * rng.choice([16, 32]),
        "depth": rng.choice([16, 32, 48]),
        "warps_down": down,
        "warps_across": across,
        "splits": 1 if is_attention else rng.choice([1, 1, 3]),
    }


@pytest.mark.one_in(2)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_products_match_eager_under_any_tile(precision):
    dtype, allow_tf32, _, share = PRECISIONS[precision]
    args = operands(dtype, (37, 72), (72, 45), (2, 6, 7, 9), (20, 6, 3, 3), (1, 2, 70, 24))
    program, expected = lowering.export(products, args), products(*(x.float() for x in args))
    target = lowering.CudaBackend(allow_tf32=allow_tf32, simulated=True)
    rng, schedules = random.Random(precision), None
    for _ in range(3):
        fast = lowering.compile(program, target=target, schedules=schedules)
        assert_near([y.float() for y in fast(*args)], expected, share)
        schedules = lowering.Schedules()
        for kernel in fast.kernels:
            if kernel.schedule["algorithm"] == "blocks":
                schedules = schedules.changed(kernel, **draw_blocks(rng, kernel))


def draw_threads(rng, kernel):
    threads = rng.choice([32, 64, 256])
    team = 2 ** rng.randrange(threads.bit_length())
    if kernel.name.startswith("reduce"):
        parts = {"across": rng.randrange(2) * (team > 1), "splits": rng.choice([1, 4])}
        return {"threads": threads, "team": team, "lanes": 1, **parts}
    if kernel.name.startswith(("softmax", "normalize")):
        return {"threads": threads, "team": team}
    return {"threads": max(threads, kernel.schedule["team"])}


@pytest.mark.one_in(2)
def test_other_kernels_match_eager_in_any_teams():
    model, args = Mixed().eval(), (torch.randn(2, 3, 7, 11), torch.tensor([4, 0, 4]))
    program = lowering.export(model, args, dynamic_shapes=({0: Dim("batch")}, None))
    rng, schedules = random.Random(0), None
    for _ in range(4):
        fast = lowering.compile(program, target="cuda-sim", schedules=schedules)
        assert_near(fast(*args), model(*args))
        schedules = lowering.Schedules()
        for kernel in fast.kernels:
            if kernel.schedule["algorithm"] == "threads":
                schedules = schedules.changed(kernel, **draw_threads(rng, kernel))


def test_a_deep_product_of_dynamic_length_loses_no_precision():
    a, b = torch.rand(2, 100_000), torch.rand(100_000, 3)
    shapes = ({1: Dim.DYNAMIC}, {0: Dim.DYNAMIC})
    fast = lowering.compile(lambda a, b: a @ b, (a, b), dynamic_shapes=shapes, target="cuda-sim")
    assert_near([fast(a, b)], [(a.double() @ b.double()).float()], share=1e-6)


def test_tensor_cores_need_leave_to_round():
    program = lowering.export(torch.matmul, operands(torch.float32, (64, 64), (64, 64)))
    (kernel,) = lowering.compile(program, target="cuda-sim").kernels
    fields = {"rows": 32, "columns": 32, "warps_down": 2, "warps_across": 2, "tensor_cores": 1}
    with pytest.raises(lowering.ArgumentError, match="needs allow_tf32"):
        lowering.compile(
            program, target="cuda-sim", schedules=lowering.Schedules().changed(kernel, **fields)
        )


@pytest.mark.parametrize("which", [0, 1])
def test_the_simulator_catches_a_removed_barrier(tamper, which):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x)

    def without_barrier(scheduled):
        lines = lower("llvm", lower("vector", scheduled, machine, None), machine, None).split("\n")
        barriers = [i for i, line in enumerate(lines) if "nvvm.barrier" in line]
        assert len(barriers) == 2
        del lines[barriers[which]]
        return "\n".join(lines)

    x, machine = torch.randn(1, 1, 70, 16), lowering.CudaBackend(simulated=True).machine
    program = lowering.export(attend, (x,))
    assert_near([lowering.compile(program, target=machine)(x)], [attend(x)])
    tamper("scheduled", without_barrier)
    with pytest.raises(lowering.ToolError, match=r"kernel attention.*shared memory"):
        lowering.compile(program, target=machine)(x)


def test_only_a_changed_kernel_is_built_again():
    program = lowering.export(lambda x: (x @ x).softmax(1), (torch.randn(40, 40),))
    softmax = lowering.compile(program, target="cuda").kernels[-1]
    schedules = lowering.Schedules().changed(softmax, threads=64)
    report = lowering.compile(program, target="cuda", schedules=schedules).cache_report
    assert [name.split("_")[0] for name in report.built] == ["softmax"] and report.reused


def test_a_tensor_too_large_to_index_is_refused():
    def outer(x):
        return (x[:, None] * x).amax()

    x = torch.ones(50_000)
    with pytest.raises(lowering.UnsupportedError, match="takes at most 2000000000"):
        lowering.compile(outer, (x,), target="cuda-sim")
    fast = lowering.compile(outer, (x,), dynamic_shapes=[{0: Dim.DYNAMIC}], target="cuda-sim")
    with pytest.raises(lowering.UnsupportedError, match="above 2,000,000,000 elements"):
        fast(x)
    assert fast(x[:9] * 3) == 9
