"""One call of a model, in eager and at a stage of the compiler, and how the two differ."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram

from lowering.calling import structure
from lowering.calling.torch_tensors import CPU
from lowering.capture.objects.snapshot import Snapshot
from lowering.capture.patches.containers import seeing_into_caches
from lowering.capture.sizes import declared, exploration
from lowering.capture.tracing.trace import Traced, as_module, failure, opened, quietly, trace
from lowering.errors import ArgumentError
from lowering.execution.executable import Executable
from lowering.pipeline.driver import build_executable
from lowering.pipeline.stages import Compilation
from lowering.tools.verification import comparison, eager
from lowering.tools.verification.comparison import Difference, Expected
from lowering.tools.verification.interpreter import interpret

STAGES = ("stablehlo", "compiled")

# Takes a call's arguments, and gives what the model returns and the state that it leaves.
_Runner = Callable[[Sequence[Any], Mapping[str, Any]], tuple[Any, Mapping[str, torch.Tensor]]]


@dataclass(frozen=True)
class Call:
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Limits:
    tolerance: float | None  # None follows the dtypes.
    interpreter_seconds: float


class Trial:
    """Each call starts from the model's present state, and changes neither it nor its arguments."""

    def __init__(self, compilation: Compilation, limits: Limits) -> None:
        self.compilation, self.limits = compilation, limits
        self._program = compilation.program()
        self._signature = self._program.signature
        self.model = opened(compilation.source.model)

    @functools.cached_property
    def traced(self) -> Traced:
        source = self.compilation.source
        return self.trace(source.args, source.kwargs)

    def trace(self, args: Any, kwargs: Any) -> Traced:
        """The graph that this call takes, of those that the model has for different sizes."""
        shapes = self.compilation.source.dynamic_shapes
        with quietly(), seeing_into_caches():
            wanted = declared.read(self.model, args, kwargs, shapes)
            once = functools.partial(trace, self.model, args, kwargs, None)
            return exploration.trace_example(wanted, once) if wanted and wanted.entries else once()

    def expect(self, call: Call) -> dict[str, Expected]:
        """Eager's outputs, then its inputs and state after the call."""
        self._signature.flatten(call.args, call.kwargs)
        is_exported = isinstance(self.model, ExportedProgram)
        run = functools.partial(
            _run_eagerly, self.model.module() if is_exported else self.model, self.state()
        )
        try:
            return eager.expectations(lambda: self._observe(run, call), self.limits.tolerance)
        except Exception as error:
            raise ArgumentError(str(failure("the model fails in eager", error))) from error

    def differences(
        self, stage: str, call: Call, expected: Mapping[str, Expected]
    ) -> dict[str, Difference]:
        run = self._run_stablehlo if stage == "stablehlo" else self._run_compiled
        actual = self._observe(run, call)
        found = {name: comparison.difference(actual[name], expected[name]) for name in expected}
        return {name: difference for name, difference in found.items() if difference}

    def _observe(self, run: _Runner, call: Call) -> dict[str, Any]:
        signature = self._signature
        tensors = signature.flatten(call.args, call.kwargs)
        # One memo keeps strides, and which tensors share memory.
        memo: dict[int, Any] = {}
        inputs = [memo.setdefault(id(x), copy.deepcopy(x.detach(), memo)) for x in tensors]
        output, state = run(*copy.deepcopy((call.args, call.kwargs), memo))
        form = signature.output_structure
        values = dict(
            structure.leaves(output, form.children[0] if signature.edits else form, "output")
        )
        for spec, tensor in zip(signature.inputs, inputs, strict=True):
            values[f"argument '{spec.name}'"] = tensor
        return values | {f"buffer '{name}'": tensor for name, tensor in state.items()}

    def _run_stablehlo(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        signature = self._signature
        inputs = signature.flatten(args, kwargs)
        results = interpret(self._program, inputs, self.limits.interpreter_seconds)
        last = results[len(results) - len(signature.state) :]
        state = {spec.name: value for spec, value in zip(signature.state, last, strict=True)}
        return signature.finish_call(args, kwargs, inputs, results), state

    def _run_compiled(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._executable.state.reset()
        if self._executable.device == CPU:
            return self._executable(*args, **kwargs), self._executable.state
        inputs = self._signature.flatten(args, kwargs)
        results = self._executable.run_from_cpu(inputs)
        state = {name: value.cpu() for name, value in self._executable.state.items()}
        return self._signature.finish_call(args, kwargs, inputs, results), state

    @functools.cached_property
    def _executable(self) -> Executable:
        return build_executable(self.compilation)

    def state(self) -> dict[str, torch.Tensor]:
        """The model's own tensors behind the program's state."""
        if not self._signature.state:
            return {}
        program, paths = self.traced.program, self.traced.assignments.paths
        stored = {**program.state_dict, **program.constants}
        stored |= {paths[id(x)]: x for x in stored.values() if id(x) in paths}
        # Eager has no tensor to compare for what the model keeps in Python.
        names = {spec.name for spec in self._signature.state} - {*self.traced.assignments.variables}
        return {name: stored[name] for name in sorted(names)}


def _run_eagerly(
    model: Any, state: Mapping[str, torch.Tensor], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, dict[str, torch.Tensor]]:
    before = Snapshot.of(as_module(model))
    try:
        output = model(*args, **kwargs)
        assigned = {id(change.old): change.new for change in before.changes()}
        return output, {name: assigned.get(id(x), x) for name, x in state.items()}
    finally:
        before.restore()
