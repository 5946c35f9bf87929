"""The steps that the native tools take, from one stage's text to the next."""

import json
from dataclasses import dataclass

from lowering import guard_pages, kernel_cache
from lowering.errors import ArgumentError, ToolError, UnsupportedError
from lowering.kernel_cache import CacheReport
from lowering.manifest import Manifest
from lowering.schedules import Schedules
from lowering.target import Target
from lowering.toolchain import run_tool

_PIPELINES = {"kernels": "graph", "scheduled": "schedule", "vector": "cpu", "llvm": "llvm"}
_OVERRIDES = "schedules.json"


@dataclass(frozen=True)
class Build:
    library: bytes
    manifest: Manifest
    report: CacheReport


def lower(stage: str, previous: str, target: Target | None, schedules: Schedules | None) -> str:
    """The text of `stage`, from that of the one before it."""
    if stage == "asm":
        return run_tool("lowering-codegen", previous, ["--emit=asm"], {"-o": "model.s"})[0].decode()
    settings, files = {}, {}
    if stage == "vector" and _separates_buffers():
        settings["separate-buffers"] = "true"
    if stage == "scheduled" and target:
        settings |= {"triple": target.triple, "chip": target.chip, "features": target.features}
    if stage == "scheduled" and schedules:
        settings["overrides"], files[_OVERRIDES] = _OVERRIDES, schedules._to_text()
    flag = f"--lowering-{_PIPELINES[stage]}-pipeline"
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


def build(scheduled: str) -> Build:
    folder = kernel_cache.open_folder()
    flags = [f"--cache={folder}"] if folder else []
    flags += ["--separate-buffers"] if _separates_buffers() else []
    outputs = {"-o": "model.so", "--manifest": "manifest.json"}
    library, description = run_tool("lowering-codegen", scheduled, flags, outputs)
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


def _separates_buffers() -> bool:
    return guard_pages.mode() == "tensors"
