"""Our back end for NVIDIA's GPUs, and for a simulator of them."""

from lowering.backends.built_in import BuiltInBackend
from lowering.errors import ArgumentError
from lowering.target import Target, features_of

_TRIPLE = "nvptx64-nvidia-cuda"
# The kernels need the tensor-core instructions that came with sm_80.
_CHIPS = ("sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_120")


class CudaBackend(BuiltInBackend):
    """Generated code for the GPU `chip` and later ones.

    `allow_tf32` lets float32 products round their operands to 10 bits, for the tensor cores.
    `simulated` code runs the same kernels on this machine's CPU, and takes CPU tensors.
    """

    def __init__(
        self, *, chip: str = "sm_80", allow_tf32: bool = False, simulated: bool = False
    ) -> None:
        if chip not in _CHIPS:
            raise ArgumentError(
                f"argument 'chip': expected one of {', '.join(_CHIPS)}, got {chip!r}"
            )
        for name, value in (("allow_tf32", allow_tf32), ("simulated", simulated)):
            if not isinstance(value, bool):
                raise ArgumentError(f"argument '{name}': expected True or False, got {value!r}")
        if type(self).claims:
            raise ArgumentError(f"{type(self).__name__}: a CudaBackend has no claims of its own")
        if type(self) is CudaBackend:
            self.name = "cuda-sim" if simulated else "cuda"
        features = ["+tf32"] * allow_tf32 + ["+simulated"] * simulated
        super().__init__(Target(_TRIPLE, chip, ",".join(features)), (), {})


def simulator() -> CudaBackend:
    return CudaBackend(simulated=True)


def backend_for(target: Target) -> CudaBackend:
    if target.triple != _TRIPLE:
        raise ArgumentError(f"target triple: expected {_TRIPLE!r} for a GPU, got {target.triple!r}")
    features = features_of(target)
    if not {*features} <= {"tf32", "simulated"}:
        raise ArgumentError(
            f"target features: a GPU has only +tf32 and +simulated, got {target.features!r}"
        )
    return CudaBackend(
        chip=_CHIPS[0] if target.chip == Target.chip else target.chip,
        allow_tf32="tf32" in features,
        simulated="simulated" in features,
    )
