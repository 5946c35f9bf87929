"""What the back ends that our own passes serve have in common."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, final

from lowering.backends.interface import ANY_NAME, Backend, Claim
from lowering.target import Target, is_cuda

if TYPE_CHECKING:
    from lowering.backends.cpu import CKernel
    from lowering.executable import Executable
    from lowering.program import Program


class BuiltInBackend(Backend):
    """Goes through every stage, to a library for `machine`. None is this machine's CPU."""

    takes_dynamic_shapes = True

    def __init__(
        self, machine: Target | None, kernels: Sequence["CKernel"], passes: Mapping[Any, str]
    ) -> None:
        self.machine, self.kernels, self.passes = machine, kernels, passes
        # The passes inline whatever has no kernel.
        self.claims = (*kernels, Claim(ANY_NAME, versions=None))

    @final
    def compile(self, program: "Program") -> "Executable":
        from lowering.driver import compile

        return compile(program, target=self)

    @property
    def _is_gpu(self) -> bool:
        return self.machine is not None and is_cuda(self.machine)
