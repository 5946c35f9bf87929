"""An executable that runs a library of ours."""

import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowering.calling import frameworks
from lowering.calling.frameworks import Tensor
from lowering.calling.sharing import neighbours
from lowering.calling.weight_forms import decode, encode
from lowering.errors import ArgumentError, FormatError, ToolError, UnsupportedError
from lowering.execution.artifact import Artifact, read_artifact, write_artifact
from lowering.execution.executable import Executable
from lowering.execution.library import Demand, Library, Main
from lowering.execution.shortcut import Shortcut
from lowering.execution.state import State, snapshot
from lowering.machine.manifest import Kernel
from lowering.machine.target import is_cuda, is_simulated, why_not_runnable
from lowering.machine.threads import check_threads


class NativeExecutable(Executable):
    def __init__(self, artifact: Artifact, threads: int | None) -> None:
        super().__init__(artifact.signature, artifact.weight_specs, artifact.state)
        self._library: Library | None = None
        self._main: Main | None = None
        self.obstacle: str | None = None
        try:
            self._library = _open_library(artifact, threads)
            self.device = self._library.device
        except UnsupportedError as error:
            self.obstacle = str(error)
        self._state = artifact.state.moved_to(self.device)
        self.artifact = dataclasses.replace(artifact, state=State({}))
        self._shortcut = Shortcut(artifact.signature, self.device)
        if artifact.constants is None:
            self._prepare(artifact.weights)
        elif self._library:
            self._main = self._library.bind_main(artifact.signature, artifact.constants)
            self.artifact = dataclasses.replace(self.artifact, constants=self._main.constants)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        main = self.runnable_main()
        if not kwargs and self._shortcut.admits(args):
            return self._shortcut.finish(main(args))
        return super().__call__(*args, **kwargs)

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for kernel in self.artifact.manifest.kernels if kernel.function == "main"]

    def save(self, path: str | os.PathLike[str]) -> None:
        if self.signature.framework != "torch":
            raise UnsupportedError("saving needs torch; load the model with it, or copy its folder")
        write_artifact(dataclasses.replace(self.artifact, state=self.state), path)

    def run_in_place(self, inputs: list[Tensor], undoes: bool = True) -> list[Tensor]:
        """The outputs, on a CPU. The caller vouches for the inputs, as `Main.update` asks."""
        main, names = self.runnable_main(), [spec.name for spec in self.signature.state]
        return self.state.lend(
            names, lambda state: main.update(state + inputs, undoes or bool(names))
        )

    def expect(self, demand: Demand) -> None:
        """Says how calls on a CPU should keep their memory."""
        assert self._library is not None
        self._library.demand = demand
        self._main = self._library.bind_main(self.signature, self.runnable_main().constants)

    def _call_main(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return self.runnable_main()(tensors)

    def _advance(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        signature = self.signature
        if not self.runnable_main().updates_in_place:
            return self.run_main(inputs)
        targets = list(inputs)
        # Compiled code may read any input after it has written another.
        shared = {*itertools.chain(*neighbours(inputs))} if signature.written else ()
        for index in signature.written:
            is_shared = index in shared
            targets[index] = (snapshot if is_shared else self._framework.dense)(inputs[index])
        outputs, written = self.run_in_place(targets), [targets[i] for i in signature.written]
        self._framework.note_writes(written)
        return outputs + written

    def _kept_weights(self) -> Mapping[str, Tensor]:
        held, specs = self.artifact.weights, self.artifact.weight_specs
        return {s.name: decode(s.form, held[s.name], s.shape) for s in specs if s.is_kept}

    def _describe_code(self) -> str:
        return f"{len(self.kernels)} kernels"

    def runnable_main(self) -> Main:
        if self._main is None:
            raise UnsupportedError(f"this model cannot run here: {self.obstacle}")
        return self._main

    def _set_weights(self, weights: Mapping[str, Tensor]) -> None:
        specs = self.artifact.weight_specs
        self._prepare({s.name: encode(s.form, weights[s.name], s.name) for s in specs})

    def _prepare(self, weights: Mapping[str, Tensor]) -> None:
        """The weights are in their forms."""
        specs = self.artifact.weight_specs
        copies = {
            spec.name: snapshot(weights[spec.name], self._framework.CPU)
            for spec in specs
            if spec.is_kept or self._library is None
        }
        constants = None
        if self._library:
            constants = self._library.prepare([weights[spec.name] for spec in specs])
            # Calls in flight hold the old `Main`, and with it the old constants.
            self._main = self._library.bind_main(self.artifact.signature, constants)
        self.artifact = dataclasses.replace(self.artifact, weights=copies, constants=constants)


def _open_library(artifact: Artifact, threads: int | None) -> Library:
    """Raises UnsupportedError with the reason that it cannot run here."""
    target, framework = artifact.manifest.target, artifact.signature.framework
    if is_cuda(target) and not is_simulated(target):
        if framework != "torch":
            raise UnsupportedError("it is for a GPU, whose memory and streams come from torch")
        from lowering.execution.gpu import find_gpu
        from lowering.execution.gpu_library import GpuLibrary

        return GpuLibrary(artifact.library, artifact.manifest, find_gpu(target))
    if obstacle := why_not_runnable(target):
        raise UnsupportedError(obstacle)
    return Library(artifact.library, artifact.manifest, threads, framework)


def load_executable(
    path: str | os.PathLike[str], threads: int | None, framework: str | None
) -> NativeExecutable:
    check_threads(threads)
    artifact = read_artifact(path, _choose_framework(framework))
    try:
        executable = NativeExecutable(artifact, threads)
    except ToolError as error:
        raise FormatError(f"the artifact {path} cannot be opened: {error}") from error
    if executable.obstacle:
        raise FormatError(f"the artifact {path} cannot run here: {executable.obstacle}")
    return executable


def _choose_framework(name: str | None) -> str:
    if name not in (None, "torch", "numpy"):
        raise ArgumentError(f"argument 'framework': expected 'torch' or 'numpy', got {name!r}")
    if name != "numpy":
        try:
            frameworks.named("torch")
            return "torch"
        except ImportError as error:
            if name == "torch":
                raise ToolError(f"torch cannot be imported: {error}") from error
    if not hasattr(np.ndarray, "device"):
        raise ToolError(f"running without torch needs NumPy 2, and this is {np.__version__}")
    return "numpy"
