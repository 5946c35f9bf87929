"""An executable whose code another back end makes and runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from lowering.backends import flattening
from lowering.backends.claiming import adapt
from lowering.backends.interface import BackendCore
from lowering.calling.signature import TensorSpec
from lowering.errors import ToolError, UnsupportedError
from lowering.execution.artifact import WeightSpec
from lowering.execution.executable import Executable
from lowering.execution.state import State, snapshot
from lowering.program.data import ProgramData
from lowering.program.portable_folder import PaddedSize
from lowering.rewrites import programs
from lowering.rewrites.narrowing import narrowed
from lowering.rewrites.narrowing.integers import OVERFLOW
from lowering.stablehlo.weights import as_real, typed
from lowering.support import forks

_SHAPES_KEPT = 16

_Compiler = Callable[[ProgramData], Executable]
_Shapes = tuple[tuple[int, ...], ...]


class HostedExecutable(Executable):
    def __init__(
        self,
        program: ProgramData,
        backend: BackendCore,
        specs: Sequence[WeightSpec],
        compile_for_cpu: _Compiler,
    ) -> None:
        state = State({spec.name: program.weights[spec.name] for spec in program.signature.state})
        super().__init__(program.signature, specs, state)
        self._backend, self._compile_for_cpu = backend, compile_for_cpu
        self._template = flattening.flatten(program).replace(weights={})
        self._set_weights(program.constants())

    def _describe_code(self) -> str:
        return f"for '{self._backend}'"

    def _kept_weights(self) -> Mapping[str, torch.Tensor]:
        return self._weights

    def _set_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        copies = {spec.name: snapshot(weights[spec.name]).cpu() for spec in self._weight_specs}
        real = {name: as_real(x) for name, x in copies.items()}
        self._code = _Code(
            self._template.replace(weights=real), self._backend, self._compile_for_cpu
        )
        self._weights = copies

    def _call_main(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return typed(self.signature.results, self._code([*map(as_real, tensors)]))


class _Code:
    """The flat program, with one set of weights, compiled for each set of shapes that needs it."""

    def __init__(
        self, program: ProgramData, backend: BackendCore, compile_for_cpu: _Compiler
    ) -> None:
        self._program, self._backend = program, backend
        self._is_specialized = bool(program.signature.ranges) and not backend.takes_dynamic_shapes
        self._variants: dict[_Shapes, _Variant] = {}
        self._lock, self._compile_for_cpu = forks.Lock(), compile_for_cpu
        if not self._is_specialized:
            self._variants[()] = _Variant(program, backend, compile_for_cpu)
        self._check = _compile_checks(program, backend, compile_for_cpu)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if self._check:
            self._check.run_main(tensors)
        shapes = tuple(tuple(x.shape) for x in tensors) if self._is_specialized else ()
        with self._lock:
            variant = self._variants.pop(shapes, None)
            if variant is None:
                static = programs.specialize(self._program, shapes)
                variant = _Variant(static, self._backend, self._compile_for_cpu)
            self._variants[shapes] = variant
            if len(self._variants) > _SHAPES_KEPT:
                del self._variants[next(iter(self._variants))]
        return variant(tensors)


class _Variant:
    def __init__(
        self, program: ProgramData, backend: BackendCore, compile_for_cpu: _Compiler
    ) -> None:
        self._backend = backend
        self._padded: list[PaddedSize] = []
        if not backend.takes_dynamic_shapes:
            program, self._padded = flattening.pad(program)
        self._dtypes = [spec.dtype for spec in program.signature.outputs]
        program = adapt(program, backend)
        self._inputs, self._specs = program.signature.inputs, program.signature.outputs
        self._check = _compile_checks(program, backend, compile_for_cpu, OVERFLOW)
        self._runner = backend.make_runner(program)
        if not callable(self._runner):
            raise ToolError(
                f"the target '{backend}' must return a function from compile(), "
                f"and gave {type(self._runner).__name__}"
            )

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        pairs = zip(tensors, self._inputs, strict=True)
        tensors = [narrowed(x, spec.dtype, f"argument '{spec.name}'") for x, spec in pairs]
        if self._check:
            self._check.run_main(tensors)
        given = self._runner(*tensors)
        results: list[Any] = list(given) if isinstance(given, tuple | list) else [given]
        if len(results) != len(self._specs) or not all(map(_fits, results, self._specs)):
            found = [f"{x.dtype}{list(x.shape)}" if hasattr(x, "shape") else x for x in results]
            raise ToolError(
                f"the target '{self._backend}' gave {found}, and main returns torch tensors "
                f"({', '.join(map(str, self._specs))})"
            )
        # A result must not change when the caller writes to an input, a weight or another result.
        copies = [snapshot(x).to(dtype) for x, dtype in zip(results, self._dtypes, strict=True)]
        return flattening.trim(copies, self._padded)


def _fits(result: object, spec: TensorSpec) -> bool:
    return (
        isinstance(result, torch.Tensor)
        and (result.dtype, result.dim()) == (spec.dtype, len(spec.shape))
        and all(n == m for n, m in zip(result.shape, spec.shape, strict=True) if isinstance(m, int))
    )


def _compile_checks(
    program: ProgramData, backend: BackendCore, compile_for_cpu: _Compiler, saying: str = ""
) -> Executable | None:
    """StableHLO has no assert, and clamps a bad index. So our own code looks for those first."""
    checks = flattening.only_checks(program, saying)
    try:
        return compile_for_cpu(checks) if checks else None
    except UnsupportedError as error:
        raise UnsupportedError(
            f"the run-time checks for the target '{backend}' run on the CPU, and {error}"
        ) from error
