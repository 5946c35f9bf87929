"""The machine that code is built for, and whether this one can run that code."""

import platform
import re
from dataclasses import dataclass

from lowering.errors import ArgumentError

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_ARCHITECTURE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True)
class Target:
    """A machine to build for, in LLVM's terms. See docs/artifacts.md.

    Args:
        triple: Such as `"x86_64-linux-gnu"`, `"aarch64-linux-gnu"` or `"nvptx64-nvidia-cuda"`.
        chip: Such as `"znver3"`, `"neoverse-n1"` or `"sm_90"`.
        features: Those to add to the chip's or take from them, such as `"+avx2,+fma"`.

    Example:
        >>> target = lowering.Target("x86_64-linux-gnu", "x86-64", "+avx2,+fma")
    """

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


# The names that stand for a whole family of CPUs, to build once for a fleet.
LEVELS = {
    **{name: Target("x86_64-linux-gnu", name) for name in ("x86-64-v2", "x86-64-v3", "x86-64-v4")},
    "armv8-a": Target("aarch64-linux-gnu", "generic", "+neon"),
}


def architecture_of(target: Target) -> str:
    name = target.triple.partition("-")[0]
    return _ARCHITECTURE_ALIASES.get(name, name)


def features_of(target: Target) -> list[str]:
    # As in LLVM, the last mention of a feature decides.
    enabled = {item[1:]: item[0] == "+" for item in target.features.split(",") if item}
    return [name for name, is_on in enabled.items() if is_on]


def is_cuda(target: Target) -> bool:
    """Whether the code is for an NVIDIA GPU, be it real or simulated."""
    return architecture_of(target) == "nvptx64"


def is_simulated(target: Target) -> bool:
    return is_cuda(target) and "simulated" in features_of(target)


def why_not_runnable(target: Target) -> str | None:
    """The reason that code for `target` cannot run on this machine, if there is one."""
    if is_cuda(target):
        # Only the driver knows, and it is asked when the code is loaded.
        return None
    if architecture_of(target) != platform.machine() or "linux" not in target.triple.split("-"):
        return f"it was built for {target.triple} and this machine is {platform.machine()}-linux"
    from lowering._runtime import cpu_features

    # A built target lists the features that its chip implies too.
    present = cpu_features()
    if missing := [name for name in features_of(target) if present.get(name) is False]:
        return f"it needs CPU features that this machine lacks: {', '.join(missing)}"
    return None
