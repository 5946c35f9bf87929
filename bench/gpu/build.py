"""Builds, with no GPU, a folder that checks and times the CUDA target on a machine with one."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim

import lowering
from bench import measure, workloads
from bench.gpu import eager, programs, seeding
from lowering.execution.library import runtime

MOST_BYTES = 60_000_000
# Of the largest output, for each precision.
TOLERANCES = {"float32": measure.TOLERANCE, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}
NARROW_NAMES = ("unet", "minilm", "attention")
# Too large for a GPU's cache, so that they show the bandwidth of its memory.
RESIZES = {
    f"large_{mode}": lambda mode=mode: workloads.resize(
        (8, 64, 256, 256), scale_factor=2, mode=mode
    )
    for mode in ("nearest", "bilinear", "bicubic")
}
PROGRAMS = {function.__name__: function for function in programs.PROGRAMS}
NAMES = [
    *PROGRAMS,
    *workloads.OPS,
    *RESIZES,
    *workloads.MODELS,
    *(f"{name}-{precision}" for name in NARROW_NAMES for precision in list(TOLERANCES)[1:]),
]


def build_program(
    function: Callable[..., Any], simulated: bool
) -> tuple[lowering.Executable, dict]:
    make_calls, dims = programs.PROGRAMS[function]
    calls = make_calls()
    shapes = [dict.fromkeys(dims, Dim.DYNAMIC) or None, None]
    target = lowering.CudaBackend(simulated=simulated)
    executable = lowering.compile(function, calls[0], dynamic_shapes=shapes, target=target)
    packed = [[seeding.pack(x, seed) for seed, x in enumerate(call)] for call in calls]
    return executable, {"calls": packed, "function": function.__name__}


def build_model(name: str, precision: str, simulated: bool) -> tuple[lowering.Executable, dict]:
    model, inputs = RESIZES[name]() if name in RESIZES else workloads.load(name)
    dtype = getattr(torch, precision, torch.float32)
    large = {x.data_ptr(): x for x in model.state_dict().values() if seeding.is_seeded(x)}
    recipes = {at: seeding.pack(x, seed) for seed, (at, x) in enumerate(large.items())}
    named = {
        k: recipes[x.data_ptr()] for k, x in model.state_dict().items() if x.data_ptr() in large
    }

    # Zeros take no room in an archive. The check gives the seeded values as new weights.
    for weight in large.values():
        weight.zero_()
    model = model.eval().to(dtype)
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    source, used = eager.transcribe(model, inputs)
    weights = {
        key: (*named[key][:2], dtype, *named[key][3:]) if key in named else x.detach().clone()
        for key, x in (model.state_dict() | used).items()
    }
    target = lowering.CudaBackend(allow_tf32=precision == "tf32", simulated=simulated)
    calls = [[seeding.pack(x, 10**6 + i) for i, x in enumerate(inputs)]]
    case = {"calls": calls, "source": source, "weights": weights, "used": list(used)}
    return lowering.compile(model, inputs, target=target), case


def write_case(name: str, folder: Path, simulated: bool) -> None:
    torch.manual_seed(0)
    model, _, precision = name.partition("-")
    precision = precision or "float32"
    if name in PROGRAMS:
        executable, case = build_program(PROGRAMS[name], simulated)
    else:
        executable, case = build_model(model, precision, simulated)
    case |= {"tolerance": TOLERANCES[precision], "tf32": precision == "tf32"}
    case |= {"simulated": simulated, "streams_memory": model in RESIZES}
    with tempfile.TemporaryDirectory() as temporary:
        executable.save(Path(temporary, "artifact"))
        torch.save(case, Path(temporary, "case.pt"))
        shutil.make_archive(str(folder / "cases" / name), "zip", temporary)


def copy_code(folder: Path) -> None:
    """What loading an artifact needs, beside PyTorch and NumPy."""
    skipped = shutil.ignore_patterns("__pycache__", "bin", "runtime")
    shutil.copytree(Path(lowering.__file__).parent, folder / "lowering", ignore=skipped)
    shutil.copy(runtime.__file__, folder / "lowering")
    for name in ("eager.py", "programs.py", "seeding.py", "check.py"):
        shutil.copy(Path(__file__).with_name(name), folder)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.build", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("names", nargs="*", default=NAMES, help=f"default: {' '.join(NAMES)}")
    parser.add_argument("--simulated", action="store_true", help="for cuda-sim, to try it here")
    options = parser.parse_intermixed_args(arguments)
    if options.folder.exists():
        parser.error(f"{options.folder} exists; remove it or name another")
    models = {*workloads.MODELS, *workloads.OTHER_MODELS, *workloads.OPS, *RESIZES}
    known = {*PROGRAMS, *models, *(f"{name}-{kind}" for name in models for kind in TOLERANCES)}
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no case named {', '.join(unknown)}")
    copy_code(options.folder)
    for name in options.names:
        print(f"building {name}", flush=True)
        write_case(name, options.folder, options.simulated)
    size = sum(path.stat().st_size for path in options.folder.rglob("*") if path.is_file())
    print(f"{options.folder} has {size / 1e6:.1f} MB of the {MOST_BYTES / 1e6:.0f} that may travel")
    return size > MOST_BYTES


if __name__ == "__main__":
    sys.exit(main())
