"""The machine that code is built for, and whether this one can run that code."""

import platform
import re
from dataclasses import dataclass

import torch

from lowering.errors import ArgumentError

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_ARCHITECTURE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}

# The extensions that generated code may use, as LLVM names them. Its other features are tuning
# hints, or instructions that it emits only on request.
_EXTENSIONS = re.compile(
    r"s?sse3|sse4(\.1|\.2|a)|avx2?|avxvnni|avx512\w+|bmi2?|f16c|fma4?|lzcnt|popcnt"
    r"|bf16|dotprod|fp16fml|fullfp16|i8mm|neon|rdm|sha3|sme|sve2?"
)
# PyTorch's names for them, where they differ by more than punctuation.
_TORCH_NAMES = {"dotprod": "dot", "fma": "fma3", "fp16fml": "fhm", "fullfp16": "fp16arith"}


@dataclass(frozen=True)
class Target:
    """A CPU in LLVM's terms, such as `Target("x86_64-linux-gnu", "x86-64", "+avx2,+fma")`."""

    triple: str
    chip: str = "generic"
    features: str = ""

    def __post_init__(self) -> None:
        for field, pattern, example in (
            ("triple", _NAME, "aarch64-linux-gnu"),
            ("chip", _NAME, "znver3"),
            ("features", f"([+-]{_NAME}(,[+-]{_NAME})*)?", "+avx2,+fma"),
        ):
            value = getattr(self, field)
            if not isinstance(value, str) or not re.fullmatch(pattern, value):
                raise ArgumentError(
                    f"target {field}: expected a string such as {example!r}, got {value!r}"
                )


def resolve_target(target: object) -> Target | None:
    """None stands for this machine, which the native tools describe by themselves."""
    if isinstance(target, Target):
        return target
    if target == "cpu":
        return None
    raise ArgumentError(f"unknown target {target!r}: expected 'cpu' or a lowering.Target")


def why_not_runnable(target: Target) -> str | None:
    """The reason that code for `target` cannot run on this machine, if there is one."""
    architecture, *rest = target.triple.split("-")
    architecture = _ARCHITECTURE_ALIASES.get(architecture, architecture)
    if architecture != platform.machine() or "linux" not in rest:
        return f"it was built for {target.triple} and this machine is {platform.machine()}-linux"
    # As in LLVM, the last mention of a feature decides.
    enabled = {item[1:]: item[0] == "+" for item in target.features.split(",") if item}
    present = {name.replace("_", ""): value for name, value in torch.cpu.get_capabilities().items()}
    missing = [
        name
        for name, is_enabled in enabled.items()
        if is_enabled
        and _EXTENSIONS.fullmatch(name)
        and present.get(_TORCH_NAMES.get(name, name.replace(".", ""))) is False
    ]
    if missing:
        return f"it needs CPU features that this machine lacks: {', '.join(missing)}"
    return None
