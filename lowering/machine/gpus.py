"""The targets that stand for NVIDIA's GPUs, and for a simulator of them."""

from lowering.errors import ArgumentError
from lowering.machine.target import Target, features_of

_TRIPLE = "nvptx64-nvidia-cuda"
# The kernels need the tensor-core instructions that came with sm_80.
_CHIPS = ("sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_120")


def gpu_target(chip: str = _CHIPS[0], allow_tf32: bool = False, simulated: bool = False) -> Target:
    if chip not in _CHIPS:
        raise ArgumentError(f"argument 'chip': expected one of {', '.join(_CHIPS)}, got {chip!r}")
    for name, value in (("allow_tf32", allow_tf32), ("simulated", simulated)):
        if not isinstance(value, bool):
            raise ArgumentError(f"argument '{name}': expected True or False, got {value!r}")
    return Target(_TRIPLE, chip, ",".join(["+tf32"] * allow_tf32 + ["+simulated"] * simulated))


def checked_gpu_target(target: Target) -> Target:
    """A GPU that the user spelt out, in the form that `gpu_target` gives."""
    if target.triple != _TRIPLE:
        raise ArgumentError(f"target triple: expected {_TRIPLE!r} for a GPU, got {target.triple!r}")
    features = features_of(target)
    if not {*features} <= {"tf32", "simulated"}:
        raise ArgumentError(
            f"target features: a GPU has only +tf32 and +simulated, got {target.features!r}"
        )
    chip = _CHIPS[0] if target.chip == Target.chip else target.chip
    return gpu_target(chip, "tf32" in features, "simulated" in features)
