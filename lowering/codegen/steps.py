"""The steps that the native tools take, from one stage's text to the next."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowering.backends.native import CKernel
from lowering.codegen import cuda_toolkit
from lowering.codegen.c_objects import objects_of
from lowering.codegen.toolchain import run_tool
from lowering.errors import ArgumentError, ToolError, UnsupportedError
from lowering.machine import guard_pages, kernel_cache
from lowering.machine.kernel_cache import CacheReport
from lowering.machine.manifest import Manifest
from lowering.machine.schedules import Schedules
from lowering.machine.target import Target, is_cuda, is_simulated

_PIPELINES = {"kernels": "graph", "scheduled": "schedule", "vector": "cpu", "llvm": "llvm"}
_GPU_PIPELINES = _PIPELINES | {"vector": "gpu"}
_OVERRIDES = "schedules.json"


@dataclass(frozen=True)
class Build:
    library: bytes
    manifest: Manifest
    report: CacheReport


def lower(stage: str, previous: str, target: Target | None, schedules: Schedules | None) -> str:
    """The text of `stage`, from that of the one before it."""
    is_gpu = target is not None and is_cuda(target)
    if stage == "asm":
        flags = ["--emit=asm", *([_libdevice_flag()] if is_gpu else [])]
        return run_tool("lowering-codegen", previous, flags, {"-o": "model.s"})[0].decode()
    settings, files = {}, {}
    if stage == "kernels" and is_gpu:
        settings["gpu"] = "true"
    if stage == "vector" and _separates_buffers(target):
        settings["separate-buffers"] = "true"
    if stage == "scheduled" and target:
        settings |= {"triple": target.triple, "chip": target.chip, "features": target.features}
    if stage == "scheduled" and schedules:
        settings["overrides"], files[_OVERRIDES] = _OVERRIDES, schedules.to_text()
    flag = f"--lowering-{(_GPU_PIPELINES if is_gpu else _PIPELINES)[stage]}-pipeline"
    if words := [f"{name}={value}" for name, value in settings.items() if value]:
        flag += "=" + " ".join(words)
    try:
        (text,) = run_tool(
            "lowering-opt", previous, [flag, "--mlir-print-debuginfo"], {"-o": "output.mlir"}, files
        )
    except UnsupportedError as error:
        if files and "error: the schedule" in str(error):
            raise ArgumentError(str(error)) from None
        raise
    return text.decode()


def with_fast_kernels(ops: Iterable[str]) -> set[str]:
    """Those of these ATen ops that have a kernel of their own, which only the passes know.

    Each is offered without operands. A kernel declines that, and an op without one leaves no trace.
    """
    uses = "\n".join(f'lowering.composite "{op}"() body @body : () -> ()' for op in ops)
    text = f"func.func @main() {{ {uses} return }} func.func private @body() {{ return }}"
    (expanded,) = run_tool("lowering-opt", text, ["--lowering-expand-composites"], {"-o": "out"})
    return set(re.findall(r'\bop = "([^"]+)"', expanded.decode()))


def run_plugins(text: str, passes: Mapping[Any, str]) -> str:
    for library, pipeline in passes.items():
        if not Path(library).is_file():
            raise ArgumentError(f"argument 'passes': there is no plug-in {library}")
        flags = [
            f"--load-pass-plugin={Path(library).absolute()}",
            f"--pass-pipeline=builtin.module({pipeline})",
            "--mlir-print-debuginfo",
        ]
        text = run_tool("lowering-opt", text, flags, {"-o": "output.mlir"})[0].decode()
    return text


def build(scheduled: str, kernels: Sequence[CKernel] = (), target: Target | None = None) -> Build:
    """`target` is the one that the text was scheduled for."""
    folder = kernel_cache.open_folder()
    flags = [f"--cache={folder}"] if folder else []
    flags += ["--separate-buffers"] if _separates_buffers(target) else []
    if target and is_cuda(target) and not is_simulated(target):
        flags += [f"--ptxas={cuda_toolkit.find_ptxas()}", _libdevice_flag()]
    library, description = _generate(scheduled, flags, kernels)
    try:
        data = json.loads(description)
        manifest, reused = Manifest.from_json(data), set(data["reused"])
    except (KeyError, TypeError, ValueError) as error:
        raise ToolError(f"lowering-codegen wrote a malformed manifest: {error!r}") from error
    names = dict.fromkeys(kernel.name for kernel in manifest.kernels)
    if folder and not reused >= {*names, "main", "prepare"}:
        kernel_cache.trim(folder)
    report = CacheReport(
        built=tuple(name for name in names if name not in reused),
        reused=tuple(name for name in names if name in reused),
    )
    return Build(library, manifest, report)


def _generate(scheduled: str, flags: Sequence[str], kernels: Sequence[CKernel]) -> list[bytes]:
    outputs = {"-o": "model.so", "--manifest": "manifest.json"}
    with objects_of(kernels) as objects:
        flags = [*flags, *(f"--link={path}" for path in objects)]
        try:
            return run_tool("lowering-codegen", scheduled, flags, outputs)
        except ToolError as error:
            for kernel in kernels:
                if f"undefined hidden symbol: {kernel.symbol}\n" in str(error):
                    raise ArgumentError(
                        f"CKernel({kernel.name!r}): {kernel.source} does not define {kernel.symbol}"
                    ) from None
            if kernels and " is incompatible with " in str(error):
                raise ArgumentError(
                    "a C kernel was built for another CPU than the target's; set CC to a "
                    "cross-compiler, or give the kernel as a .o file for that CPU"
                ) from error
            raise


def _libdevice_flag() -> str:
    return f"--libdevice={cuda_toolkit.find_libdevice()}"


def _separates_buffers(target: Target | None) -> bool:
    return guard_pages.mode(target) == "tensors"
