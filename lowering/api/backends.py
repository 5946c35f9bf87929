"""The back ends that users extend or configure. docs/backends.md is the reference."""

from collections.abc import Iterable, Mapping
from typing import Any, final

from lowering.api.program import Program
from lowering.backends.interface import BackendCore, Runner
from lowering.backends.native import CKernel, NativeBackend, name_for
from lowering.errors import ArgumentError, ToolError
from lowering.execution.executable import Executable
from lowering.machine.gpus import gpu_target
from lowering.machine.target import Target, is_cuda
from lowering.pipeline.driver import compile
from lowering.program.data import ProgramData


class Backend(BackendCore):
    """The base class of a target of your own. See docs/building-a-backend.md.

    Attributes:
        claims: A `Claim` for each composite or custom call to keep. Other composites are inlined,
            at any depth, and other custom calls are refused.
        patterns: Each `Pattern` to look for in a model that is compiled or exported for it. Their
            composites need claims too.
        takes_dynamic_shapes: If false, the default, `compile` gets only static programs.
        element_types: The torch dtypes that the target has, or `None`, the default, for all.
            Without int64 or float64, programs are narrowed to 32 bits: see docs/backends.md.

    Example:
        >>> class Chip(lowering.Backend):
        ...     claims = [lowering.Claim("aten.softmax.int")]
        >>> program.for_target(Chip()).composites
        []
    """

    def rewrite(self, program: Program) -> Program:
        """Override this to return an equivalent program, with the same weights and signature.

        Args:
            program: The exported program, before any composite is inlined.
        """
        return program

    def compile(self, program: Program) -> Runner:
        """Override this to return a function from `main`'s inputs to a tensor or a list of them.

        Args:
            program: It has only claimed composites. The function binds its `weights`.
        """
        return super().make_runner(program)

    @final
    def apply_rewrite(self, program: ProgramData) -> ProgramData:
        result = self.rewrite(given := Program.of(program))
        if not isinstance(result, Program):
            raise ToolError(
                f"the target '{self}' must return a Program from rewrite(), "
                f"and gave {type(result).__name__}"
            )
        return program if result is given else result

    @final
    def make_runner(self, program: ProgramData) -> Runner:
        return self.compile(Program.of(program))


class _BuiltInBackend(NativeBackend, Backend):
    @final
    def compile(self, program: Program) -> Executable:
        return compile(program, target=self)


class CpuBackend(_BuiltInBackend):
    """The `cpu` target, with C kernels and MLIR passes of your own. See docs/backends.md.

    Args:
        kernels: A `CKernel` for each composite or custom call that your code serves.
        passes: For each pass plug-in's library, the pipeline to run on the `linalg` stage.
        machine: The `Target` to build for. By default this machine.

    Example:
        >>> target = lowering.CpuBackend(passes={"libacme_passes.so": "acme-fold-clips"})
    """

    def __init__(
        self,
        kernels: Iterable[CKernel] = (),
        *,
        passes: Mapping[Any, str] | None = None,
        machine: Target | None = None,
    ) -> None:
        self.name = self.name or ("cpu" if type(self) is CpuBackend else "")
        kernels = tuple(kernels)
        if not all(isinstance(kernel, CKernel) for kernel in kernels):
            raise ArgumentError("argument 'kernels': expected a list of lowering.CKernel")
        if type(self).claims:
            raise ArgumentError(
                f"{type(self).__name__}: a CpuBackend takes its claims as kernels; "
                "pass them to super().__init__"
            )
        if not isinstance(machine, Target | None):
            raise ArgumentError(f"argument 'machine': expected a lowering.Target, got {machine!r}")
        if machine and is_cuda(machine):
            raise ArgumentError("argument 'machine': expected a CPU; for a GPU, use CudaBackend")
        super().__init__(machine, kernels, passes)


class CudaBackend(_BuiltInBackend):
    """The `cuda` target, with its options. See docs/cuda.md.

    Args:
        chip: The oldest GPU to run on, and the one that schedules are chosen for.
        allow_tf32: Lets float32 products round their factors to 10 bits, and use tensor cores.
            PyTorch's own flags are not read.
        simulated: Builds the same kernels for the simulator, which takes CPU tensors.

    Example:
        >>> target = lowering.CudaBackend(chip="sm_90", allow_tf32=True)
    """

    def __init__(
        self, *, chip: str = "sm_80", allow_tf32: bool = False, simulated: bool = False
    ) -> None:
        if type(self).claims:
            raise ArgumentError(f"{type(self).__name__}: a CudaBackend has no claims of its own")
        super().__init__(gpu_target(chip, allow_tf32, simulated))
        if type(self) is CudaBackend:
            self.name = name_for(self.machine)
