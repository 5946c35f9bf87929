"""The back ends that users extend or configure. docs/backends.md is the guide."""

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
    """Subclass this, and register it as an entry point in the group `lowering.targets`."""

    def rewrite(self, program: Program) -> Program:
        """An equivalent program. This runs before the unclaimed composites are inlined."""
        return program

    def compile(self, program: Program) -> Runner:
        """A function from `main`'s inputs to its results, with `program.weights` bound."""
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
    """Generated code for `machine`, by default this one, that calls `kernels` where they apply.

    `passes` maps the library of each pass plug-in to a pipeline that runs on the `linalg` stage.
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
    """Generated code for the GPU `chip` and later ones.

    `allow_tf32` lets float32 products round their operands to 10 bits, for the tensor cores.
    `simulated` code runs the same kernels on this machine's CPU, and takes CPU tensors.
    """

    def __init__(
        self, *, chip: str = "sm_80", allow_tf32: bool = False, simulated: bool = False
    ) -> None:
        if type(self).claims:
            raise ArgumentError(f"{type(self).__name__}: a CudaBackend has no claims of its own")
        super().__init__(gpu_target(chip, allow_tf32, simulated))
        if type(self) is CudaBackend:
            self.name = name_for(self.machine)
