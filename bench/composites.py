"""Times each op that has a kernel of its own against the same op compiled with `preserve=[]`."""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

import lowering
from bench import workloads
from bench.measure import THREADS, TOLERANCE, relative_error, time_both
from bench.workloads import Fn, Workload, resize
from lowering.codegen.steps import with_fast_kernels

ROUNDS = 5
LINE, IMAGE, VOLUME, ROWS = (1, 64, 8192), (1, 64, 96, 96), (1, 8, 24, 48, 48), (1024, 768)
PHOTO = (1, 3, 720, 1280)


def applied(function: Callable[[torch.Tensor], torch.Tensor], shape: tuple[int, ...]) -> Workload:
    return Fn(function), (torch.randn(shape),)


def warp(shape: tuple[int, ...]) -> Workload:
    turn = torch.tensor([[[0.9, 0.3, 0.0], [-0.3, 0.9, 0.1]]])
    grid = F.affine_grid(turn, list(shape), align_corners=False)
    return applied(partial(F.grid_sample, grid=grid, align_corners=False), shape)


def list_cases() -> list[Workload]:
    return [
        *(
            resize(shape, scale_factor=2.0, mode=mode)
            for mode in ("nearest", "nearest-exact")
            for shape in (LINE, IMAGE, VOLUME)
        ),
        resize(LINE, scale_factor=2.0, mode="linear"),
        resize(IMAGE, scale_factor=2.0, mode="bilinear"),
        resize(VOLUME, scale_factor=2.0, mode="trilinear"),
        resize(IMAGE, scale_factor=2.0, mode="bicubic"),
        *(
            resize(PHOTO, size=(224, 224), mode=mode, antialias=True)
            for mode in ("bilinear", "bicubic", "lanczos")
        ),
        warp(IMAGE),
        workloads.load("attention"),
        applied(partial(F.softmax, dim=-1), ROWS),
        applied(partial(F.log_softmax, dim=-1), ROWS),
        applied(F.gelu, ROWS),
        applied(nn.LayerNorm(ROWS[-1]), ROWS),
        applied(nn.RMSNorm(ROWS[-1]), ROWS),
        applied(nn.GroupNorm(8, IMAGE[1]), IMAGE),
        applied(nn.InstanceNorm2d(IMAGE[1], affine=True), IMAGE),
    ]


def main() -> int:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(
        "| Composite | Input | Inlined, ms | Kernel, ms | Kernel / inlined |\n|---|---|--:|--:|---|"
    )
    unmeasured = with_fast_kernels(lowering.DEFAULT_PRESERVE)
    for model, inputs in list_cases():
        program = lowering.export(model, inputs)
        name = program.composites[0].name
        kernel = lowering.compile(program, threads=THREADS)
        inlined = lowering.compile(model, inputs, preserve=[], threads=THREADS)
        if max(relative_error(f(*inputs), model(*inputs)) for f in (kernel, inlined)) > TOLERANCE:
            print(f"{name} differs from eager", file=sys.stderr)
            return 1
        timing = time_both(partial(inlined, *inputs), partial(kernel, *inputs), ROUNDS)
        print(
            f"| `{name.split('.')[1]}` | {list(inputs[0].shape)} | {timing.eager_ms:.3g} | "
            f"{timing.compiled_ms:.3g} | {timing.spread} |",
            flush=True,
        )
        unmeasured.discard(name)
    if unmeasured:
        print(f"no case for {', '.join(sorted(unmeasured))}", file=sys.stderr)
    return int(bool(unmeasured))


if __name__ == "__main__":
    sys.exit(main())
